// Package review shows, applies and discards the changes that jail --keep stores.
//
// A run's changes (kept.go) are laid against the host as it is now to make a plan
// (plan.go). Rules withhold the dangerous ones (withhold.go), and what must be
// applied together is bundled: an environment, or a repository's history
// (repository.go). The user's choice of paths turns the plan into a
// decision (decide.go), which diff.go shows and apply.go carries out.
package review

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

// Kept is one run's kept changes, locked until it is closed.
type Kept struct {
	ID string
	// Base is the folder that a diff's paths are relative to.
	Base string

	manifest workspace.Manifest
	dir      *os.File
	data     *os.File
	host     host
	// pending is set while the changes still lie in their run's layers, where inPlace reads them.
	pending *kept.Pending
	inPlace *workspace.Keeper
	applied []workspace.Text
	// caveats are about the changes as a whole, for a diff.
	caveats []string
	// leftOut is what LeaveOut took from unapplied, and leavesSome says that it took anything, if only a folder.
	leftOut    workspace.LeftOut
	leavesSome bool
	// unapplied are the changes that no apply has dealt with, each folder before what it holds.
	unapplied []*change
}

// Close releases the changes, which stay kept.
func (k *Kept) Close() {
	k.dir.Close()
	k.data.Close()
	if k.pending != nil {
		k.pending.Close()
	}
}

func (k *Kept) file(name string) string { return path.Join(k.dir.Name(), name) }

func (k *Kept) load(text []byte) (err error) {
	if k.manifest, err = kept.ParseManifest(text); err != nil {
		return err
	}
	if self, err := os.Executable(); err == nil {
		k.manifest.Protected = append(k.manifest.Protected, workspace.Text(self), workspace.Text(path.Join(path.Dir(self), "jail")))
	}
	if _, err := k.readJSON(kept.AppliedName, &k.applied); err != nil {
		return err
	}
	applied, byPath := map[string]bool{}, map[string]*change{}
	for _, name := range k.applied {
		applied[string(name)] = true
	}
	for i := range k.manifest.Trees {
		tree := &k.manifest.Trees[i]
		// What was applied or half applied is on record under the folder's name at the time.
		if tree.Anchor != nil && len(tree.Anchor.Paths) > 0 && !kept.IsUnderWay(k.dir.Name()) {
			tree.Root = workspace.Text(tree.Anchor.Find())
		}
		if root := string(tree.Root); !tree.Git && len(tree.Changes) > 0 {
			for k.Base = cmp.Or(k.Base, root); !rootfs.Within(root, k.Base); {
				k.Base = path.Dir(k.Base)
			}
		}
		for _, stored := range tree.Changes {
			c := &change{Change: stored, path: path.Join(string(tree.Root), string(stored.Path)), tree: tree}
			if first := byPath[c.path]; first != nil {
				first.twice = first.twice || !first.New.Equal(c.New)
			} else if !applied[c.path] {
				byPath[c.path], k.unapplied = c, append(k.unapplied, c)
			}
		}
	}
	k.Base = cmp.Or(k.Base, "/")
	slices.SortFunc(k.unapplied, func(a, b *change) int { return strings.Compare(a.path, b.path) })
	return nil
}

func (k *Kept) readJSON(name string, value any) (found bool, err error) {
	text, err := os.ReadFile(k.file(name))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, json.Unmarshal(text, value)
}

// writeJSON replaces a file whole, and returns once it is on disk.
func (k *Kept) writeJSON(name string, value any) error {
	encode := func(w io.Writer) error { return json.NewEncoder(w).Encode(value) }
	if err := workspace.ReplaceFile(k.file(name), k.file(name+".new"), true, encode); err != nil {
		return err
	}
	return k.dir.Sync()
}

// short spells a path as a diff does, where it can.
func (k *Kept) short(name string) string {
	if name == k.Base || !rootfs.Within(name, k.Base) {
		return name
	}
	return strings.TrimPrefix(name[len(k.Base):], "/")
}

// copyNode writes out the old or new content of a change. What was kept is checked against its hash.
func (k *Kept) copyNode(w io.Writer, c *change, node *workspace.Node) error {
	if node == c.New && c.rewritten != nil {
		_, err := w.Write(c.rewritten)
		return err
	}
	from, at := k.data, *node.At
	if k.inPlace != nil {
		file, err := k.inPlace.Open(at)
		if err != nil {
			return err
		}
		defer file.Close()
		from, at = file, 0
	}
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(w, hash), io.NewSectionReader(from, at, node.Size)); err != nil {
		return err
	}
	if fmt.Sprintf("%x", hash.Sum(nil)) != node.SHA256 {
		return fmt.Errorf("%s is damaged; discard these changes and run again", k.dir.Name())
	}
	return nil
}
