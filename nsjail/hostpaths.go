package nsjail

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
)

// resolveLoosely follows the links in as much of an absolute path as exists.
func resolveLoosely(name string) string {
	if source, err := rootfs.Resolve(name); err == nil {
		return source.Path
	} else if name = path.Clean(name); name == "/" || name == "." {
		return name
	}
	return path.Join(resolveLoosely(path.Dir(name)), path.Base(name))
}

func overlaps(a, b string) bool { return rootfs.Within(a, b) || rootfs.Within(b, a) }

// What a share's owner can make start-up read: of a small file, of any file, and of all together.
const (
	maxSmallFile = 1 << 20
	maxWholeFile = 16 << 20
	maxInspected = 64 << 20
)

// An inspector looks at host files that an earlier run may have written.
//
// A program can make a file unreadable in one run and readable again in the
// next, so only "no such file" means absent. After any other error a method
// answers as if the file were absent, but err is set, and must refuse the run.
type inspector struct {
	err                    error
	bytesRead, bytesPeeked int64
	buffer                 []byte // for listing folders
}

func (i *inspector) refuse(format string, args ...any) {
	if i.err == nil {
		i.err = fmt.Errorf(format, args...)
	}
}

// succeeded takes the outcome of an operation on a file.
func (i *inspector) succeeded(name string, err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	switch {
	case err == nil, errno == unix.ENOENT, errno == unix.ENOTDIR:
	case errno == unix.EACCES:
		// What another owner has closed to us is closed to the program too.
		if closed := deepestReachable(name); closed.Path == "" || int(closed.UID) == os.Geteuid() {
			i.refuse("%s cannot be read, so jail cannot tell what to hide or protect there; run chmod u+rX on it, or leave it out with --hide",
				shellQuote(closed.Path))
		}
	case errno != 0:
		i.refuse("%.300s: %w, so jail cannot tell what to hide or protect there; repair or remove it", name, errno)
	default:
		i.refuse("%w", err)
	}
	return err == nil
}

// deepestReachable returns the last file or folder that can be reached on the way to an absolute path.
func deepestReachable(name string) rootfs.Source {
	for range unix.PathMax {
		source, err := rootfs.Resolve(name)
		slash := strings.LastIndex(name, "/")
		if err == nil || slash < 0 {
			return source
		}
		switch text, err := os.Readlink(name); {
		case err != nil:
			name = name[:max(slash, 1)]
		case path.IsAbs(text):
			name = text
		default:
			name = name[:slash+1] + text
		}
	}
	return rootfs.Source{}
}

func (i *inspector) resolve(name string) (rootfs.Source, bool) {
	source, err := rootfs.Resolve(name)
	return source, i.succeeded(name, err)
}

// kindOf returns the S_IFMT bits of what has a name, be it a symlink, or 0 if nothing has.
func (i *inspector) kindOf(name string) uint32 {
	var stat unix.Stat_t
	i.succeeded(name, unix.Lstat(name, &stat))
	return stat.Mode & unix.S_IFMT
}

// modeOf follows symlinks, and returns 0 for what is absent.
func (i *inspector) modeOf(name string) uint32 {
	var stat unix.Stat_t
	i.succeeded(name, unix.Stat(name, &stat))
	return stat.Mode
}

func (i *inspector) exists(name string) bool { return i.modeOf(name) != 0 }

func (i *inspector) isProgram(name string) bool {
	mode := i.modeOf(name)
	return mode&unix.S_IFMT == unix.S_IFREG && mode&0o111 != 0
}

// open opens a regular file, or returns nil. It opens no pipe or device that was left in a file's place.
func (i *inspector) open(name string) *os.File {
	if i.modeOf(name)&unix.S_IFMT != unix.S_IFREG {
		return nil
	}
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if !i.succeeded(name, err) {
		return nil
	}
	return os.NewFile(uintptr(fd), name)
}

// read returns the start of a regular file, and whether that is all of it.
func (i *inspector) read(name string, limit int64) (text string, whole bool) {
	if i.bytesRead > maxInspected {
		i.refuse("the files to look through for secrets, such as %s, come to more than %d MiB; leave their folder out with --hide", name, maxInspected>>20)
		return "", false
	}
	file := i.open(name)
	if file == nil {
		return "", false
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	i.bytesRead += int64(len(data))
	return string(data), i.succeeded(name, err) && int64(len(data)) <= limit
}

// readSmall returns the start of a regular file, or nothing.
func (i *inspector) readSmall(name string) string {
	text, _ := i.read(name, maxSmallFile)
	return text
}

// peek reads a whole file that stays hidden unless its content says otherwise, so that any failure is harmless.
func (i *inspector) peek(name string, limit int64) (text string, whole bool) {
	var stat unix.Stat_t
	if unix.Stat(name, &stat) != nil || stat.Size > limit || i.bytesPeeked+stat.Size > maxInspected {
		return "", false
	}
	i.bytesPeeked += stat.Size
	return new(inspector).read(name, stat.Size)
}
