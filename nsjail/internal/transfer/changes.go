package transfer

import (
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

// List compares every tree with the host, in a sandbox that may still be alive.
func (t *Trees) List() (changes []sandbox.Change, omitted int, err error) {
	var list changeList
	err = t.Look(func(run *workspace.Run) error {
		skipped, err := run.Compare(nil, list.add)
		t.recorder.Warn(skipped...)
		return err
	})
	list.flush()
	return list.changes, list.omitted, err
}

// maxListedChangeBytes bounds the paths in a result's changes. The program chooses
// them, and the supervisor holds them outside the memory limit.
const maxListedChangeBytes = 8 << 20

// A changeList gathers the changes for a result.
type changeList struct {
	changes []sandbox.Change
	// latest waits for the next change: a folder that was added or deleted is left out if what it holds says so.
	latest         sandbox.Change
	bytes, omitted int
}

func (l *changeList) add(root string, change workspace.Change) {
	next := sandbox.Change{Kind: change.Kind(), Path: path.Join(root, string(change.Path))}
	if l.latest.Kind == "modified" || !strings.HasPrefix(next.Path, l.latest.Path+"/") {
		l.flush()
	}
	l.latest = next
}

func (l *changeList) flush() {
	const overhead = 32
	if l.latest.Kind == "" {
		return
	}
	l.bytes += len(l.latest.Path) + overhead
	if l.bytes > maxListedChangeBytes {
		l.omitted++
	} else {
		l.changes = append(l.changes, l.latest)
	}
}

// explainForeignFiles explains a failure that a file further down an overlay may
// have caused. Looking for one takes a walk, so only a failure pays for it.
func (t *Trees) explainForeignFiles() {
	for _, share := range t.View.Shares() {
		if share.Kind != rootfs.Overlay {
			continue
		}
		if name := foreignFile(share.Source); name != "" {
			t.recorder.Warn(name + " has another owner or group than its share, so it cannot be changed under --cow; --in has no such limit")
		}
	}
}

// foreignFile looks through the start of a tree for a file whose owner or group is not the top's.
func foreignFile(top rootfs.Source) (found string) {
	looksLeft := 2000
	_ = filepath.WalkDir(top.Path, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			if stat := info.Sys().(*syscall.Stat_t); stat.Uid != top.UID || stat.Gid != top.GID {
				found = name
			}
		}
		looksLeft--
		if found != "" || looksLeft == 0 {
			return fs.SkipAll
		} else if entry.IsDir() && entry.Name() == ".git" {
			return fs.SkipDir
		}
		return nil
	})
	return found
}
