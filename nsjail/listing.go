package nsjail

import (
	"encoding/binary"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxListedBytes is how much of one folder start-up lists: some 8,000 names.
const maxListedBytes = 256 << 10

// A listed name has the S_IFMT bits of its file.
type listed struct {
	name string
	kind uint32
}

// The layout of struct linux_dirent64; see getdents(2).
const (
	direntLength = 16
	direntType   = 18
	direntName   = 19
	// typeShift turns a d_type into S_IFMT bits.
	typeShift = 12
)

// scan calls visit with each name in a folder, and reports whether it saw all
// that a program could. It gives up after maxBytes. os.ReadDir would allocate for
// each name, and cannot stop early.
func (i *inspector) scan(dir string, maxBytes int, visit func(listed)) (whole bool) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if !i.succeeded(dir, err) {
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
		} else if !i.succeeded(dir, err) || n == 0 {
			return true
		}
		maxBytes -= n
		for rest := string(i.buffer[:n]); rest != ""; {
			length := binary.NativeEndian.Uint16([]byte(rest[direntLength:direntType]))
			name, _, _ := strings.Cut(rest[direntName:length], "\x00")
			kind := uint32(rest[direntType]) << typeShift
			if rest = rest[length:]; name == "." || name == ".." {
				continue
			}
			if kind == unix.DT_UNKNOWN {
				kind = i.kindOf(path.Join(dir, name))
			}
			visit(listed{name, kind})
		}
	}
	return false
}

// list returns the names in a folder of ordinary size, in order.
func (i *inspector) list(dir string) (names []listed, whole bool) {
	whole = i.scan(dir, maxListedBytes, func(entry listed) { names = append(names, entry) })
	slices.SortFunc(names, func(a, b listed) int { return strings.Compare(a.name, b.name) })
	return names, whole
}

// listBeneath returns the paths in a tree, level by level, up to a limit. It follows no symlink.
func (i *inspector) listBeneath(top string, limit int) (paths []listed, whole bool) {
	paths, whole = []listed{{top, unix.S_IFDIR}}, true
	for next := 0; next < len(paths) && whole; next++ {
		if dir := paths[next]; dir.kind == unix.S_IFDIR {
			var names []listed
			names, whole = i.list(dir.name)
			for _, entry := range names {
				paths = append(paths, listed{path.Join(dir.name, entry.name), entry.kind})
			}
			whole = whole && len(paths) <= limit+1
		}
	}
	return paths[1:min(len(paths), limit+1)], whole
}
