package workspace

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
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
	baseline baseline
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

// Close closes the host folder.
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
