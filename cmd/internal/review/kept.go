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
	"path/filepath"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

// appliedName lists the paths that an earlier apply has dealt with.
const appliedName = "applied.json"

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
	if k.manifest, err = parseManifest(text); err != nil {
		return err
	}
	if self, err := os.Executable(); err == nil {
		k.manifest.Protected = append(k.manifest.Protected, workspace.Text(self), workspace.Text(path.Join(path.Dir(self), "jail")))
	}
	if _, err := k.readJSON(appliedName, &k.applied); err != nil {
		return err
	}
	applied, byPath := map[string]bool{}, map[string]*change{}
	for _, name := range k.applied {
		applied[string(name)] = true
	}
	for i := range k.manifest.Trees {
		tree := &k.manifest.Trees[i]
		// What was applied or half applied is on record under the folder's name at the time.
		if tree.Anchor != nil && len(tree.Anchor.Paths) > 0 && !k.isUnderWay() {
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

// isUnderWay reports whether an apply has begun on these changes.
func (k *Kept) isUnderWay() bool {
	return slices.ContainsFunc([]string{appliedName, journalName}, func(name string) bool {
		_, err := os.Lstat(k.file(name))
		return err == nil
	})
}

// parseManifest accepts only what apply can act on safely.
func parseManifest(text []byte) (m workspace.Manifest, err error) {
	err = json.Unmarshal(text, &m)
	if m.Version > workspace.Version {
		return m, fmt.Errorf("their format is version %d and this jailctl reads up to %d; upgrade it", m.Version, workspace.Version)
	} else if err != nil {
		return m, err
	} else if m.Version < 1 {
		return m, errors.New("the manifest has no version")
	}
	known := func(node *workspace.Node) bool {
		return node == nil || node.Mode <= 0o777 && node.Size >= 0 && (node.At == nil || *node.At >= 0) &&
			slices.Contains([]string{workspace.File, workspace.Folder, workspace.Link, workspace.Special}, node.Type)
	}
	for _, tree := range m.Trees {
		if root := string(tree.Root); !path.IsAbs(root) || path.Clean(root) != root {
			return m, fmt.Errorf("%q is not a clean absolute path", root)
		}
		for _, c := range tree.Changes {
			name := string(c.Path)
			if !filepath.IsLocal(name) || path.Clean(name) != name || name == "." || !known(c.Old) || !known(c.New) || !known(c.Base) ||
				c.Old == nil && c.New == nil || c.New.Is(workspace.Special) || c.New.Is(workspace.File) && c.New.At == nil {
				return m, fmt.Errorf("the change to %q is malformed", name)
			}
		}
	}
	return m, nil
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
