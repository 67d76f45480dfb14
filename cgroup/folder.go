package cgroup

import (
	"bytes"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A folder is an open directory. Raw calls relative to it spare each control
// file a path walk and a registration with Go's poller.
type folder struct {
	fd   int
	path string
}

// anywhere takes absolute names.
var anywhere = folder{fd: unix.AT_FDCWD}

func (f folder) fail(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path.Join(f.path, name), Err: err}
}

func (f folder) open(name string, flags int) (int, error) {
	fd, err := unix.Openat(f.fd, name, flags|unix.O_CLOEXEC, 0)
	return fd, f.fail("open", name, err)
}

func (f folder) sub(name string) (folder, error) {
	fd, err := f.open(name, unix.O_RDONLY|unix.O_DIRECTORY)
	return folder{fd, path.Join(f.path, name)}, err
}

func (f folder) close() { _ = unix.Close(f.fd) }

func (f folder) mkdir(name string) error {
	return f.fail("mkdir", name, unix.Mkdirat(f.fd, name, 0o755))
}

func (f folder) rmdir(name string) error {
	return f.fail("rmdir", name, unix.Unlinkat(f.fd, name, unix.AT_REMOVEDIR))
}

func (f folder) access(name string, mode uint32) error {
	return f.fail("access", name, unix.Faccessat(f.fd, name, mode, 0))
}

func (f folder) write(name, value string) error {
	fd, err := f.open(name, unix.O_WRONLY)
	if err != nil {
		return err
	}
	for {
		// Setting a memory limit gives up on any pending signal.
		if _, err = unix.Write(fd, []byte(value)); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	_ = unix.Close(fd)
	if err != nil {
		return f.fail("write "+value+" to", name, err)
	}
	return nil
}

func (f folder) read(name string) ([]byte, error) {
	fd, err := f.open(name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(fd) }()
	var text []byte
	for {
		text = slices.Grow(text, 512)
		n, err := unix.Read(fd, text[len(text):cap(text)])
		if n <= 0 {
			return text, f.fail("read", name, err)
		}
		text = text[:len(text)+n]
	}
}

// number reads the value of key in a file of "key value" lines or, with an
// empty key, the number that a file starts with.
func (f folder) number(name, key string) (int64, error) {
	text, err := f.read(name)
	if err != nil {
		return 0, err
	}
	n, err := parseNumber(string(text), key)
	return n, f.fail("read", name, err)
}

func parseNumber(text, key string) (int64, error) {
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if key == "" && len(words) > 0 {
			return strconv.ParseInt(words[0], 10, 64)
		}
		if len(words) == 2 && words[0] == key {
			return strconv.ParseInt(words[1], 10, 64)
		}
	}
	return 0, errors.New("no value " + key)
}

// members lists the processes in the cgroup name. One that is outside this pid
// namespace is 0 on v2, and absent on v1.
func (f folder) members(name string) ([]int, error) {
	text, err := f.read(name + "/cgroup.procs")
	var list []int
	for word := range bytes.FieldsSeq(text) {
		if pid, err := strconv.Atoi(string(word)); err == nil {
			list = append(list, pid)
		}
	}
	return list, err
}

// entries lists a folder that has not been listed before.
func (f folder) entries() []string {
	var names []string
	var buf [4096]byte
	for {
		n, _ := unix.Getdents(f.fd, buf[:])
		if n <= 0 {
			return names
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names)
	}
}

// tree lists the cgroup name and all those beneath it, children first.
func (f folder) tree(name string) []string {
	var stat unix.Stat_t
	if unix.Fstatat(f.fd, name, &stat, 0) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return nil
	}
	var names []string
	if stat.Nlink > 2 { // it has subfolders
		if sub, err := f.sub(name); err == nil {
			for _, entry := range sub.entries() {
				names = append(names, f.tree(name+"/"+entry)...)
			}
			sub.close()
		}
	}
	return append(names, name)
}

// gone reports whether err means that a cgroup has been removed.
func gone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV)
}
