package hostfs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
)

// A program can plant huge files, so these bound what start-up reads: of a small file, of any file, and of all together.
const (
	MaxSmallFile = 1 << 20
	MaxWholeFile = 16 << 20
	maxInspected = 64 << 20
)

// An Inspector looks at host files that an earlier run may have written.
//
// A program can make a file unreadable in one run and readable again in the
// next, so only "no such file" means absent. After any other error a method
// answers as if the file were absent, but Err is set, and must refuse the run.
type Inspector struct {
	Err                    error
	bytesRead, bytesPeeked int64
	buffer                 []byte // for listing folders
}

// Refuse sets Err, unless it is set already.
func (i *Inspector) Refuse(format string, args ...any) {
	if i.Err == nil {
		i.Err = fmt.Errorf(format, args...)
	}
}

// Succeeded reports whether err, from an operation on a file, is nil. It sets Err if the error could conceal the file.
func (i *Inspector) Succeeded(name string, err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	switch {
	case err == nil, errno == unix.ENOENT, errno == unix.ENOTDIR:
	case errno == unix.EACCES:
		// What another owner has closed to us is closed to the program too.
		if closed := deepestReachable(name); closed.Path == "" || int(closed.UID) == os.Geteuid() {
			i.Refuse("%s cannot be read, so jail cannot tell what to hide or protect there; run chmod u+rX on it, or leave it out with --hide",
				Quote(closed.Path))
		}
	case errno != 0:
		i.Refuse("%.300s: %w, so jail cannot tell what to hide or protect there; repair or remove it", name, errno)
	default:
		i.Refuse("%w", err)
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

// Resolve is like [rootfs.Resolve], and reports whether the path leads anywhere.
func (i *Inspector) Resolve(name string) (rootfs.Source, bool) {
	source, err := rootfs.Resolve(name)
	return source, i.Succeeded(name, err)
}

// KindOf returns the S_IFMT bits of what has a name, be it a symlink, or 0 if nothing has.
func (i *Inspector) KindOf(name string) uint32 {
	var stat unix.Stat_t
	i.Succeeded(name, unix.Lstat(name, &stat))
	return stat.Mode & unix.S_IFMT
}

// modeOf follows symlinks, and returns 0 for what is absent.
func (i *Inspector) modeOf(name string) uint32 {
	var stat unix.Stat_t
	i.Succeeded(name, unix.Stat(name, &stat))
	return stat.Mode
}

func (i *Inspector) Exists(name string) bool { return i.modeOf(name) != 0 }

// IsProgram reports whether a path leads to an executable file.
func (i *Inspector) IsProgram(name string) bool {
	mode := i.modeOf(name)
	return mode&unix.S_IFMT == unix.S_IFREG && mode&0o111 != 0
}

// Open opens a regular file, or returns nil. It opens no pipe or device that was left in a file's place.
func (i *Inspector) Open(name string) *os.File {
	if i.modeOf(name)&unix.S_IFMT != unix.S_IFREG {
		return nil
	}
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if !i.Succeeded(name, err) {
		return nil
	}
	return os.NewFile(uintptr(fd), name)
}

// Read returns the start of a regular file, and whether that is all of it.
func (i *Inspector) Read(name string, limit int64) (text string, whole bool) {
	if i.bytesRead > maxInspected {
		i.Refuse("the files to look through for secrets, such as %s, come to more than %d MiB; leave their folder out with --hide", name, maxInspected>>20)
		return "", false
	}
	file := i.Open(name)
	if file == nil {
		return "", false
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	i.bytesRead += int64(len(data))
	return string(data), i.Succeeded(name, err) && int64(len(data)) <= limit
}

func (i *Inspector) ReadSmall(name string) string {
	text, _ := i.Read(name, MaxSmallFile)
	return text
}

// Peek reads a whole file that stays hidden unless its content says otherwise, so that any failure is harmless.
func (i *Inspector) Peek(name string, limit int64) (text string, whole bool) {
	var stat unix.Stat_t
	if unix.Stat(name, &stat) != nil || stat.Size > limit || i.bytesPeeked+stat.Size > maxInspected {
		return "", false
	}
	i.bytesPeeked += stat.Size
	return new(Inspector).Read(name, stat.Size)
}

// MaxListedBytes is how much of one folder start-up lists: some 8,000 names.
const MaxListedBytes = 256 << 10

// An Entry is a name, with the S_IFMT bits of its file.
type Entry struct {
	Name string
	Kind uint32
}

// The layout of struct linux_dirent64; see getdents(2).
const (
	direntLength = 16
	direntType   = 18
	direntName   = 19
	// typeShift turns a d_type into S_IFMT bits.
	typeShift = 12
)

// Scan calls visit with each name in a folder, and reports whether it saw all
// that a program could. It gives up after maxBytes. os.ReadDir would allocate for
// each name, and cannot stop early.
func (i *Inspector) Scan(dir string, maxBytes int, visit func(Entry)) (whole bool) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if !i.Succeeded(dir, err) {
		return err != unix.EACCES || unix.Access(dir, unix.X_OK) != nil
	}
	defer unix.Close(fd)
	if i.buffer == nil {
		i.buffer = make([]byte, 32<<10)
	}
	for maxBytes > 0 {
		n, err := unix.Getdents(fd, i.buffer)
		if err == unix.EINTR {
			continue
		} else if !i.Succeeded(dir, err) || n == 0 {
			return true
		}
		maxBytes -= n
		for rest := string(i.buffer[:n]); rest != ""; {
			length := binary.NativeEndian.Uint16([]byte(rest[direntLength:direntType]))
			name, _, _ := strings.Cut(rest[direntName:length], "\x00")
			kind := uint32(rest[direntType]) << typeShift
			rest = rest[length:]
			if name == "." || name == ".." {
				continue
			}
			if kind == unix.DT_UNKNOWN {
				kind = i.KindOf(path.Join(dir, name))
			}
			visit(Entry{name, kind})
		}
	}
	return false
}

// List returns the names in a folder of ordinary size, in order.
func (i *Inspector) List(dir string) (names []Entry, whole bool) {
	whole = i.Scan(dir, MaxListedBytes, func(entry Entry) { names = append(names, entry) })
	slices.SortFunc(names, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return names, whole
}

// ListBeneath returns the paths in a tree, level by level, up to a limit. It follows no symlink.
func (i *Inspector) ListBeneath(top string, limit int) (paths []Entry, whole bool) {
	paths, whole = []Entry{{top, unix.S_IFDIR}}, true
	for next := 0; next < len(paths) && whole; next++ {
		if dir := paths[next]; dir.Kind == unix.S_IFDIR {
			var names []Entry
			names, whole = i.List(dir.Name)
			for _, entry := range names {
				paths = append(paths, Entry{path.Join(dir.Name, entry.Name), entry.Kind})
			}
			whole = whole && len(paths) <= limit+1
		}
	}
	return paths[1:min(len(paths), limit+1)], whole
}
