package hostfs

import (
	"encoding/binary"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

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
