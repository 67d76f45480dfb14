// Package workspace moves files between the host and a sandbox's scratch
// space: inputs in, outputs back, and changes listed and kept for review.
//
// Whatever a program has written is untrusted: it may have planted symlinks to
// the host's files, or a tree of any size. So it is reached by descriptor, one
// name at a time, through no symlink, and within fixed bounds.
//
// It is not an API, and may change in any release. Use package nsjail.
package workspace

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	maxDepth = 128
	maxPath  = 3072 // leaves space for the tree's own path within PATH_MAX
)

var errTooDeep = errors.New("it lies more than " + strconv.Itoa(maxDepth) + " folders or " + strconv.Itoa(maxPath) + " bytes deep")

func tooDeep(path string) bool { return len(path) > maxPath || strings.Count(path, "/") >= maxDepth }

// An entry is a file of any type, opened with O_PATH, so that a pipe or device is never really opened.
type entry struct {
	fd   int
	stat unix.Stat_t
	// chmodded says that it was made readable, and must get stat.Mode back.
	chmodded bool
}

// newEntry takes the results of an open.
func newEntry(fd int, err error) (*entry, error) {
	if err != nil {
		return nil, err
	}
	e := &entry{fd: fd}
	if err := unix.Fstat(fd, &e.stat); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return e, nil
}

// beneath finds a path under a folder, through no symlink. A symlink at its end is opened itself.
func beneath(dir int, path string) (*entry, error) {
	return newEntry(unix.Openat2(dir, cmp.Or(path, "."), &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	}))
}

// onHost finds an absolute path that passes through no symlink.
func onHost(path string) (*entry, error) {
	return newEntry(unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}))
}

// openUntrusted opens a name that a program could write, and makes it readable until it is
// closed, since a program may leave its files with mode 000.
func openUntrusted(dir int, name string) (*entry, error) {
	e, err := beneath(dir, name)
	if err != nil {
		return nil, err
	}
	needed := map[string]uint32{File: 0o400, Folder: 0o500}[e.kind()]
	if e.stat.Mode&needed != needed {
		e.chmodded = unix.Chmod(e.name(), e.stat.Mode&0o7777|needed) == nil
	}
	return e, nil
}

// visitUntrusted calls visit with the entry at a path that a program could write, or with nil if there is none.
func visitUntrusted(dir int, path string, visit func(*entry) error) error {
	return visitWith(openUntrusted, dir, path, visit)
}

func visitWith(open func(dir int, name string) (*entry, error), dir int, path string, visit func(*entry) error) error {
	name, rest, more := strings.Cut(path, "/")
	e, err := open(dir, name)
	if absent(err) {
		return visit(nil)
	} else if err != nil {
		return err
	}
	defer e.close()
	if more {
		return visitWith(open, e.fd, rest, visit)
	}
	return visit(e)
}

func absent(err error) bool { return err == unix.ENOENT || err == unix.ENOTDIR || err == unix.ELOOP }

func (e *entry) close() {
	if e.chmodded {
		_ = unix.Chmod(e.name(), e.stat.Mode&0o7777)
	}
	unix.Close(e.fd)
}

func (e *entry) name() string { return "/proc/self/fd/" + strconv.Itoa(e.fd) }

func (e *entry) kind() string {
	switch e.stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return File
	case unix.S_IFDIR:
		return Folder
	case unix.S_IFLNK:
		return Link
	}
	return Special
}

func (e *entry) open() (*os.File, error) {
	fd, err := unix.Open(e.name(), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "the file"), nil
}

func (e *entry) names() ([]string, error) {
	dir, err := e.open()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}

// node describes the entry, all but a file's content.
func (e *entry) node() (*Node, error) {
	node := &Node{Type: e.kind()}
	switch node.Type {
	case File:
		node.Size = e.stat.Size
		fallthrough
	case Folder:
		node.Mode = e.stat.Mode & 0o777
	case Link:
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(e.fd, "", target)
		if err != nil {
			return nil, err
		}
		node.Target = Text(target[:n])
	}
	return node, nil
}

// copyTo writes out a file, no further than its size when it was found, and returns the hash.
func (e *entry) copyTo(w io.Writer) (sum string, size int64, err error) {
	file, err := e.open()
	if err != nil {
		return "", 0, err
	}
	defer file.Close()
	hash := sha256.New()
	size, err = io.Copy(io.MultiWriter(hash, w), io.LimitReader(file, e.stat.Size))
	return hex.EncodeToString(hash.Sum(nil)), size, err
}

func join(dir, name string) string {
	if dir == "" || name == "" {
		return dir + name
	}
	return strings.TrimSuffix(dir, "/") + "/" + name
}

// cause drops the operation and path, which name only a descriptor.
func cause(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}

// PathError names the path in a failure to work on it by descriptor. It is nil if err is.
func PathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &os.PathError{Op: op, Path: path, Err: cause(err)}
}

// maxOmissions keeps a report of skipped files short.
const maxOmissions = 10

// omissions are the files that were skipped, and why.
type omissions struct {
	lines []string
	count int
}

func (o *omissions) add(path string, why error) {
	o.count++
	if o.count <= maxOmissions {
		if len(path) > 200 {
			path = path[:200] + "..."
		}
		o.lines = append(o.lines, path+" was left behind: "+cause(why).Error())
	}
}

func (o *omissions) list() []string {
	if o.count > maxOmissions {
		return append(o.lines, fmt.Sprintf("%d more were left behind", o.count-maxOmissions))
	}
	return o.lines
}

var errSpecial = errors.New("it is a pipe, socket or device")

// A budget is the bytes that may still reach the host's disk.
type budget struct{ limit, spent int64 }

func (b *budget) spend(size int64) error {
	if b.limit > 0 && size > b.limit-b.spent {
		return fmt.Errorf("its %d bytes would take the total past %d; raise --disk", size, b.limit)
	}
	b.spent += size
	return nil
}
