// Package review shows, applies and discards the changes that jail --keep holds.
package review

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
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
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/state"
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
	applied  []workspace.Text
	// items are the changes not yet applied, each folder before what it holds.
	items  []*item
	byPath map[string]*item
}

// An item is a change, by its absolute path.
type item struct {
	workspace.Change
	path string
	tree *workspace.Changes
	// twice says that another share or input changed the same path differently.
	twice bool
}

func (it *item) kind() string {
	switch {
	case it.Old == nil:
		return "added"
	case it.New == nil:
		return "deleted"
	}
	return "modified"
}

func (it *item) removesFolder() bool {
	return it.Old.Is(workspace.Folder) && !it.New.Is(workspace.Folder)
}

func (it *item) makesFolder() bool {
	return it.New.Is(workspace.Folder) && !it.Old.Is(workspace.Folder)
}

func keptDir() (string, error) {
	dir, err := state.Dir(state.State)
	return path.Join(dir, "kept"), err
}

// find returns the folder of an ID, of the start of just one, or of "last".
func find(id string) (string, error) {
	dir, err := keptDir()
	if err != nil {
		return "", err
	}
	if id == "last" {
		// Never the run before: applying "last" twice must not land what nobody has read.
		if id, err = os.Readlink(path.Join(dir, id)); err != nil {
			return "", errors.New("no run has kept its changes; run jail with --cow DIR --keep")
		}
	}
	switch ids := idsIn(dir, id); {
	case id == "" || len(ids) == 0:
		return "", fmt.Errorf("no changes are kept for run %q: it had no --keep, or they were applied or discarded; see jailctl diff --list", id)
	case len(ids) > 1:
		return "", fmt.Errorf("%s is the start of %d IDs; give more of it", id, len(ids))
	default:
		return path.Join(dir, ids[0]), nil
	}
}

func idsIn(dir, prefix string) (ids []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
			ids = append(ids, entry.Name())
		}
	}
	return ids
}

// lock opens a run's folder without reading it.
func lock(id string, how int) (k *Kept, err error) {
	dir, err := find(id)
	if err != nil {
		return nil, err
	}
	k = &Kept{ID: path.Base(dir), byPath: map[string]*item{}}
	if k.dir, err = os.Open(dir); err != nil {
		return nil, err
	}
	if err := unix.Flock(int(k.dir.Fd()), how|unix.LOCK_NB); err == unix.EWOULDBLOCK {
		k.Close()
		return nil, fmt.Errorf("another jailctl is working on the changes of run %s; wait for it", k.ID)
	}
	if k.host.root, err = os.OpenFile("/", unix.O_PATH, 0); err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

// Open reads a run's changes. Applying them needs exclusive.
func Open(id string, exclusive bool) (*Kept, error) {
	how := unix.LOCK_SH
	if exclusive {
		how = unix.LOCK_EX
	}
	k, err := lock(id, how)
	if err != nil {
		return nil, err
	}
	if err := k.load(); err != nil {
		k.Close()
		return nil, fmt.Errorf("read the changes in %s: %w", k.dir.Name(), err)
	}
	return k, nil
}

// Close releases the changes, which stay kept.
func (k *Kept) Close() {
	k.dir.Close()
	k.data.Close()
	k.host.root.Close()
}

func (k *Kept) file(name string) string { return path.Join(k.dir.Name(), name) }

func (k *Kept) load() error {
	text, err := os.ReadFile(k.file(workspace.ManifestName))
	if err != nil {
		return err
	}
	if k.manifest, err = parseManifest(text); err != nil {
		return err
	}
	if self, err := os.Executable(); err == nil {
		k.manifest.Protected = append(k.manifest.Protected, workspace.Text(self), workspace.Text(path.Join(path.Dir(self), "jail")))
	}
	if k.data, err = os.Open(k.file(workspace.DataName)); err != nil {
		return err
	}
	if _, err := k.readJSON(appliedName, &k.applied); err != nil {
		return err
	}
	applied := map[string]bool{}
	for _, name := range k.applied {
		applied[string(name)] = true
	}
	for i := range k.manifest.Trees {
		tree := &k.manifest.Trees[i]
		if root := string(tree.Root); !tree.Git && len(tree.Changes) > 0 {
			for k.Base = cmp.Or(k.Base, root); !rootfs.Within(root, k.Base); {
				k.Base = path.Dir(k.Base)
			}
		}
		for _, change := range tree.Changes {
			it := &item{Change: change, path: path.Join(string(tree.Root), string(change.Path)), tree: tree}
			if first := k.byPath[it.path]; first != nil {
				first.twice = first.twice || !first.New.Equal(it.New)
			} else if !applied[it.path] {
				k.byPath[it.path], k.items = it, append(k.items, it)
			}
		}
	}
	k.Base = cmp.Or(k.Base, "/")
	slices.SortFunc(k.items, func(a, b *item) int { return strings.Compare(a.path, b.path) })
	return nil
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
			if !filepath.IsLocal(name) || path.Clean(name) != name || name == "." || !known(c.Old) || !known(c.New) ||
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
	file, err := os.OpenFile(k.file(name+".new"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(value), file.Sync(), file.Close()); err != nil {
		return err
	}
	return errors.Join(os.Rename(file.Name(), k.file(name)), k.dir.Sync())
}

// copyContent writes out a file that was kept, and checks its hash.
func (k *Kept) copyContent(w io.Writer, node *workspace.Node) error {
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(w, hash), io.NewSectionReader(k.data, *node.At, node.Size)); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != node.SHA256 {
		return fmt.Errorf("%s is damaged; discard these changes and run again", k.data.Name())
	}
	return nil
}

// remove takes the folder out of sight first, so that no part of it is ever read.
func (k *Kept) remove() error {
	partial, err := state.Make(state.State, "partial")
	if gone := path.Join(partial, k.ID+".removed"); err == nil && os.Rename(k.dir.Name(), gone) == nil {
		return os.RemoveAll(gone)
	}
	return os.RemoveAll(k.dir.Name())
}

// Discard drops a run's changes, even damaged ones, and whatever an interrupted apply left on the host.
func Discard(id string) error {
	k, err := lock(id, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer k.Close()
	var interrupted journal
	if _, err := k.readJSON(journalName, &interrupted); err == nil {
		interrupted.tidy(k.host)
	}
	return k.remove()
}

// A Summary is one run in the list of those with kept changes.
type Summary struct {
	ID      string    `json:"id"`
	Began   time.Time `json:"began"`
	Base    string    `json:"base"`
	Changes int       `json:"changes"`
	Error   string    `json:"error,omitempty"`
}

// List describes every run whose changes are kept, oldest first.
func List() (runs []Summary, err error) {
	dir, err := keptDir()
	if err != nil {
		return nil, err
	}
	for _, id := range idsIn(dir, "") {
		k, err := Open(id, false)
		if err != nil {
			runs = append(runs, Summary{ID: id, Error: err.Error()})
			continue
		}
		runs = append(runs, Summary{ID: id, Began: k.manifest.Began, Base: k.Base, Changes: len(k.items)})
		k.Close()
	}
	slices.SortFunc(runs, func(a, b Summary) int { return a.Began.Compare(b.Began) })
	return runs, nil
}
