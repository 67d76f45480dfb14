package workspace

import (
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// An Anchor knows a host folder by its inode, so that changes follow it when it
// is renamed. The device is left out, since its number can change at a reboot.
type Anchor struct {
	// Paths are the names that it has had, the latest first.
	Paths  []Text `json:"paths"`
	Inode  uint64 `json:"inode"`
	BornNS int64  `json:"born_ns,omitempty"`
}

// identity includes the time of birth, where the filesystem has it, since inode numbers are reused.
func (e *entry) identity() (inode uint64, bornNS int64) {
	var stat unix.Statx_t
	if unix.Statx(e.fd, "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &stat) == nil && stat.Mask&unix.STATX_BTIME != 0 {
		bornNS = stat.Btime.Sec*1e9 + int64(stat.Btime.Nsec)
	}
	return e.stat.Ino, bornNS
}

func (a Anchor) isAt(path string) bool {
	e, err := onHost(path)
	if err != nil {
		return false
	}
	defer e.close()
	inode, born := e.identity()
	return e.kind() == Folder && inode == a.Inode && born == a.BornNS
}

// maxSiblings bounds the search for a folder under a new name.
const maxSiblings = 10_000

// Find returns where the folder is now: under a name that it had, at or above
// the working folder, or beside where it was. Failing that it is its latest
// name, which a new checkout may have taken.
func (a Anchor) Find() string {
	for _, path := range a.Paths {
		if a.isAt(string(path)) {
			return string(path)
		}
	}
	latest := string(a.Paths[0])
	if a.BornNS == 0 {
		return latest // an inode number alone may be any new folder's
	}
	for dir, _ := unix.Getwd(); len(dir) > 1; dir = filepath.Dir(dir) {
		if a.isAt(dir) {
			return dir
		}
	}
	if parent, err := os.OpenFile(filepath.Dir(latest), unix.O_DIRECTORY, 0); err == nil {
		defer parent.Close()
		siblings, _ := parent.ReadDir(maxSiblings)
		for _, sibling := range siblings {
			if path := join(parent.Name(), sibling.Name()); sibling.IsDir() && a.isAt(path) {
				return path
			}
		}
	}
	return latest
}

// locate brings the tree's anchor up to date, and returns its folder's path.
func (t *Tree) locate() string {
	var now string
	if t.rootDir != nil {
		now, _ = os.Readlink(t.rootDir.name())
	}
	if now == "" || !t.root.isAt(now) {
		now = t.root.Find()
	}
	others := slices.DeleteFunc(slices.Clone(t.root.Paths), func(path Text) bool { return path == Text(now) })
	t.root.Paths = append([]Text{Text(now)}, others...)
	return now
}
