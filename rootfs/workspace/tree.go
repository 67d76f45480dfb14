package workspace

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A Tree is a host file or folder, and the sandbox's version of it.
type Tree struct {
	// Source is absolute and passes through no symlink.
	Source string
	// Place is where the program sees it. Git says that it is a repository's own folder.
	Place string
	Git   bool
	// The sandbox's version is at Path beneath Base. After [Tree.Copy] it is a
	// whole copy, and otherwise an overlay's upper layer.
	Base *os.File
	Path string
	// Skip holds the paths, relative to Source, that are neither copied nor compared.
	Skip map[string]bool
	// Hidden are the skipped secrets, by host path. A copy lacks them, so a program can create files of those names.
	Hidden []string

	// copied is what Copy read, by relative path, and copiedNames lists each folder of it.
	copied      map[Text]*Node
	copiedNames map[string][]string
	// root is the host folder that the changes are relative to, and rootDir is open
	// on it while the run lasts, whatever its name becomes.
	root    Anchor
	rootDir *entry
	// baseline is what an overlay's source held when the run began, as far as is known.
	baseline  baseline
	originals *originals
	// inherited are the changes that the tree started with, and openInherited reads the contents that they have kept.
	inherited     map[Text]Change
	openInherited func(*Node) (io.ReadCloser, error)
	// ignore and exclude are what [Run.LeaveOut] set.
	ignore  *ignoreRules
	exclude []string
}

// isOneFile reports whether the tree is a copy of a file, and not of a folder.
func (t *Tree) isOneFile() bool { return t.copied[""].Is(File) }

// Open opens the tree's host folder and records its inode, so that it is found
// again if it is renamed. Call it after any Copy, and call Close afterwards.
func (t *Tree) Open() (err error) {
	folder := t.Source
	if t.isOneFile() {
		folder = filepath.Dir(folder)
	}
	if t.rootDir, err = onHost(folder); err != nil {
		return PathError("open", folder, err)
	}
	t.root = Anchor{Paths: []Text{Text(folder)}}
	t.root.Inode, t.root.BornNS = t.rootDir.identity()
	return nil
}

func (t *Tree) Close() {
	if t.rootDir != nil {
		t.rootDir.close()
		t.rootDir = nil
	}
}

// SourceBytes is what a copy of the source would take. It stops counting past limit.
func (t *Tree) SourceBytes(limit int64) (total int64) {
	_ = filepath.WalkDir(t.Source, func(name string, entry fs.DirEntry, err error) error {
		switch skipped := t.Skip[strings.TrimPrefix(name[len(t.Source):], "/")]; {
		case err != nil: // the copy will say so
		case total > limit:
			return fs.SkipAll
		case skipped && entry.IsDir():
			return fs.SkipDir
		case !skipped && entry.Type().IsRegular():
			if info, err := entry.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil
	})
	return total
}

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

// Altered reports whether the sandbox has a file at a relative path that no longer holds text.
func (t *Tree) Altered(path, text string) bool {
	now, err := beneath(int(t.Base.Fd()), join(t.Path, path))
	if err != nil {
		return false
	}
	defer now.close()
	if now.kind() != File || now.stat.Size != int64(len(text)) {
		return true
	}
	var content strings.Builder
	_, _, err = now.copyTo(&content)
	return err != nil || content.String() != text
}
