package workspace

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/git"
)

// A baseline says what a host folder held when a run began, by relative path.
// An overlay keeps no original, so without this a file that the host merely
// touched could not be told from one that it edited.
//
// A file's or symlink's value is its digest, and is empty if that is unknown. A
// folder that was listed whole has an entry under its path and a slash.
type baseline map[Text]string

// These bound the reading, which goes on beside the program.
const (
	maxBaselineNames = 20_000
	maxBaselineBytes = 128 << 20
	maxBaselineFile  = 4 << 20
)

// digest stands for the mode and content of a file or symlink, or is empty.
// A file's content is left in content.
func (e *entry) digest(path string, content *bytes.Buffer) string {
	node, err := e.node()
	switch {
	case err != nil:
	case node.Is(Link):
		return fmt.Sprintf("%x", sha256.Sum256([]byte(node.Target)))
	case node.Is(File) && node.Size <= maxBaselineFile:
		sum, _, err := e.copyTo(content)
		if staged, _ := git.Staged(content.Bytes()); isIndex("/"+path) && staged != nil {
			sum = fmt.Sprintf("%x", sha256.Sum256(staged)) // even git status rewrites an index
		}
		if err == nil {
			return fmt.Sprintf("%o %s", node.Mode, sum)
		}
	}
	return ""
}

// unchangedSince must be called after a read, to show that the content was already there when the run began.
func (e *entry) unchangedSince(began time.Time) bool {
	var stat unix.Stat_t
	return unix.Fstat(e.fd, &stat) == nil && stat.Ctim.Nano() <= began.UnixNano()
}

// ReadBaseline reads an overlay's source, breadth first, for as long as proceed
// allows. proceed is told how many names and bytes have been read.
func (t *Tree) ReadBaseline(began time.Time, proceed func(names int, size int64) bool) {
	t.baseline = baseline{}
	var size int64
	for queue := []string{""}; len(queue) > 0; queue = queue[1:] {
		dir, err := beneath(t.rootDir.fd, queue[0])
		if err != nil {
			continue
		}
		var names []string
		if dir.stat.Size <= 64*maxBaselineNames {
			names, err = dir.names()
		}
		if names != nil && err == nil && dir.unchangedSince(began) {
			t.baseline[Text(queue[0]+"/")] = ""
		}
		dir.close()
		for _, name := range names {
			t.baseline[Text(join(queue[0], name))] = ""
		}
		for _, name := range names {
			if len(t.baseline) > maxBaselineNames || size > maxBaselineBytes || !proceed(len(t.baseline), size) {
				return
			}
			path := join(queue[0], name)
			// Nobody edits these by hand, and they would use up the bounds.
			if t.Skip[path] || name == "node_modules" || strings.HasSuffix("/"+path, "/.git/objects") {
				continue
			}
			e, err := beneath(t.rootDir.fd, path)
			if err != nil {
				continue
			}
			var content bytes.Buffer
			if e.kind() == Folder {
				queue = append(queue, path)
			} else if digest := e.digest(path, &content); digest != "" && e.unchangedSince(began) {
				t.baseline[Text(path)], size = digest, size+e.stat.Size
				if _, sum, isFile := strings.Cut(digest, " "); isFile && t.originals.wants(t, path, e.stat.Size) {
					t.originals.add(sum, content.Bytes())
				}
			}
			e.close()
		}
	}
}

// matches reports whether the host is known to have at path what it had: host, or nothing if that is nil.
func (b baseline) matches(path string, host *entry) bool {
	was, listed := b[Text(path)]
	if host != nil {
		return was != "" && was == host.digest(path, new(bytes.Buffer))
	}
	folder := path[:max(strings.LastIndexByte(path, '/'), 0)]
	_, whole := b[Text(folder+"/")]
	return !listed && (whole || folder != "" && b.matches(folder, nil))
}

// stale reports whether the host changed a path beneath an overlay during the run.
func (c *comparison) stale(change Change, host, now *entry) bool {
	switch {
	case change.Old.Is(Folder) && !change.New.Is(Folder):
		return false // what it holds is judged name by name
	case host != nil:
		return host.stat.Ctim.Nano() > c.began
	case overlayMark(now, "origin") == "":
		return false
	}
	// It came from the host, which has no such name: either the program renamed it, or the host removed it.
	for dir := filepath.Dir(string(change.Path)); ; dir = filepath.Dir(dir) {
		if parent, err := beneath(c.host.fd, dir); err == nil {
			defer parent.close()
			return parent.stat.Ctim.Nano() > c.began
		} else if dir == "." {
			return true
		}
	}
}

// movedIn reports whether the host may have moved a folder here during the
// run, which leaves no trace on the files in it.
func (c *comparison) movedIn(change Change, host *entry) bool {
	if host.stat.Ctim.Nano() <= c.began {
		return false
	} else if host.stat.Ctim != host.stat.Mtim {
		return true // a change to its entries would have set both
	} else if change.New.Is(Folder) {
		return false
	}
	// It may have been moved and then written to. Before a deletion, assume so.
	parent, err := beneath(c.host.fd, filepath.Dir(string(change.Path)))
	if err != nil {
		return true
	}
	defer parent.close()
	return parent.stat.Mtim.Nano() > c.began
}
