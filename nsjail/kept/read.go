package kept

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/workspace"
)

// Pin returns the ID that "last" stands for now, before another run takes its place. Any other name is returned as it is.
func Pin(name string) string {
	if dir, err := state.Kept.Path(); err == nil && name == LastName {
		if id, err := os.Readlink(path.Join(dir, LastName)); err == nil {
			return id
		}
	}
	return name
}

// Find returns the whole ID for an ID, the start of just one, or "last".
func Find(id string) (string, error) {
	missing := fmt.Errorf("no changes are kept for run %q: it had no --keep, never started, or they were applied or discarded; see jailctl diff --list", id)
	if id == LastName {
		// Never the run before: applying "last" must not apply what was rejected, or what nobody has read.
		if id = Pin(id); id == LastName {
			return "", errors.New("no run has kept its changes; run jail with --cow DIR --keep")
		}
		missing = fmt.Errorf("no changes are kept for the last run with --keep, %s: it was refused or never started, "+
			"or they were applied or discarded; see jailctl log %[1]s, and jailctl diff --list", id)
	}
	switch ids, err := IDs(id); {
	case err != nil:
		return "", err
	case id == "" || len(ids) == 0:
		return "", missing
	case len(ids) > 1:
		return "", fmt.Errorf("%s is the start of %d IDs; give more of it", id, len(ids))
	default:
		return ids[0], nil
	}
}

// IDs lists the runs that have changes, kept or pending, whose IDs start with prefix.
func IDs(prefix string) (ids []string, err error) {
	// In the order in which a run moves through them, so that none is missed on its way.
	for _, folder := range []state.Folder{state.Pending, state.Kept} {
		dir, err := folder.Path()
		if err != nil {
			return nil, err
		}
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
				ids = append(ids, entry.Name())
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(ids))), nil
}

// ParseManifest accepts only what apply can act on safely.
func ParseManifest(text []byte) (m workspace.Manifest, err error) {
	err = json.Unmarshal(text, &m)
	if m.Version > workspace.Version {
		return m, fmt.Errorf("their format is version %d and this release reads up to %d; upgrade jail", m.Version, workspace.Version)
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

// Read returns the manifest and the data of the run with a whole ID, for another run to start from.
// If it was killed, its changes are stored first.
func Read(id string) (m workspace.Manifest, data *os.File, err error) {
	top, err := state.Dir(state.State)
	if err != nil {
		return m, nil, err
	}
	dir := path.Join(top, state.Kept.Name, id)
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		if err := storeKilled(path.Join(top, state.Pending.Name, id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return m, nil, err
		}
	}
	text, err := os.ReadFile(path.Join(dir, workspace.ManifestName))
	if err == nil {
		m, err = ParseManifest(text)
	}
	if err == nil {
		data, err = os.Open(path.Join(dir, workspace.DataName))
	}
	return m, data, err
}

func storeKilled(dir string) error {
	pending, err := Lock(dir)
	if errors.Is(err, ErrBusy) {
		return fmt.Errorf("%w; wait for it to end or, if it is a session, start from a snapshot of it", err)
	} else if err != nil {
		return err
	}
	defer pending.Close()
	if IsUnderWay(dir) {
		return errors.New("an apply of them is unfinished; finish it first")
	}
	run, err := pending.Resume()
	if err == nil {
		_, err = Store(run, func(string, workspace.Change) {})
	}
	if err == nil {
		_ = Remove(dir) // the next run clears what this cannot
	}
	return err
}

// The records that jailctl apply adds to a run's folder: the paths that it has dealt with, and what it is doing.
const (
	AppliedName = "applied.json"
	JournalName = "applying.json"
)

// IsUnderWay reports whether an apply has begun on the changes in a folder.
func IsUnderWay(dir string) bool {
	return slices.ContainsFunc([]string{AppliedName, JournalName}, func(name string) bool {
		_, err := os.Lstat(path.Join(dir, name))
		return err == nil
	})
}
