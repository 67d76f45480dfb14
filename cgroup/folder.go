package cgroup

import (
	"errors"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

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
	defer unix.Close(fd)
	for {
		// The kernel gives up setting a memory limit if any signal is pending.
		if _, err := unix.Write(fd, []byte(value)); !errors.Is(err, unix.EINTR) {
			return f.fail("write "+value+" to", name, err)
		}
	}
}

// parseNumber finds the value of key in "key value" lines or, with an empty
// key, the number that text starts with.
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

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

func (f folder) removeTree(name string) error {
	err := f.rmdir(name)
	if errors.Is(err, unix.EBUSY) {
		for _, each := range f.tree(name) {
			err = f.rmdir(each)
		}
	}
	if gone(err) {
		return nil
	}
	return err
}

// gone reports whether err means that a cgroup has been removed.
func gone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV)
}

// retry repeats try while it gives EBUSY, for about as long as limit.
func retry(limit time.Duration, try func() error) error {
	var waited time.Duration
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		if err := try(); !errors.Is(err, unix.EBUSY) || waited >= limit {
			return err
		}
		time.Sleep(pause)
		waited += pause
	}
}
