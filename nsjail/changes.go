package nsjail

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/workspace"
)

// A Change is a difference that the program made to a copy-on-write share or an input.
type Change struct {
	// Kind is "added", "modified" or "deleted".
	Kind string `json:"kind"`
	// Path is where the file is, or would be, on the host.
	Path string `json:"path"`
}

// keptDir, in the state folder, holds a folder for each run's kept changes.
const keptDir = "kept"

func (s *spec) resolveChanges() {
	if s.policy.Keep {
		s.notes = append(s.notes, "changes are kept for jailctl diff, apply and discard")
	}
	s.onPrepare = append(s.onPrepare, func(r *run) error {
		if r.policy.Keep {
			if _, err := state.Make(state.State, keptDir); err != nil {
				return fmt.Errorf("--keep: %w", err)
			}
		}
		r.files.began = time.Now()
		// Ahead of the outputs, which may land in a tree.
		r.atEnd(func() {
			if r.began.IsZero() {
				return
			}
			var err error
			if r.result.Changes, err = r.listChanges(r.policy.Keep); err != nil {
				r.lose(err)
			}
		})
		return nil
	})
}

// listChanges compares every tree with the host, in a room that may still be
// alive. With keep it also holds the changes under the run's ID, in place of any held before.
func (r *run) listChanges(keep bool) (changes []Change, err error) {
	r.files.comparing.Lock()
	defer r.files.comparing.Unlock()
	if !keep {
		changes, _, err = r.compareTrees(nil)
		return changes, err
	}
	if changes, err = r.keepChanges(); err != nil {
		err = fmt.Errorf("--keep: the changes could not be kept: %w", err)
	}
	return changes, err
}

func (r *run) compareTrees(keeper *workspace.Keeper) (changes []Change, trees []workspace.Changes, err error) {
	changes = []Change{}
	for _, tree := range r.files.trees {
		found, leftBehind, failure := tree.Compare(r.files.began, keeper)
		// A stray socket is worth a word only where something comes back.
		if keeper != nil || found.Incomplete {
			r.reportAll(leftBehind)
		}
		found.Git = tree.git
		changes, trees, err = append(changes, summarise(found)...), append(trees, found), errors.Join(err, failure)
	}
	return changes, trees, err
}

// summarise leaves out a folder that was added or deleted, if what it holds says so.
func summarise(tree workspace.Changes) (changes []Change) {
	for i, change := range tree.Changes {
		kind := "modified"
		if change.Old == nil {
			kind = "added"
		} else if change.New == nil {
			kind = "deleted"
		}
		if next := tree.Changes[i+1:]; kind == "modified" || len(next) == 0 || !strings.HasPrefix(string(next[0].Path), string(change.Path)+"/") {
			changes = append(changes, Change{kind, path.Join(string(tree.Root), string(change.Path))})
		}
	}
	return changes
}

func (r *run) keepChanges() ([]Change, error) {
	partial, release, err := claimFolder("partial", r.result.ID)
	if err != nil {
		return []Change{}, err
	}
	defer release()
	keeper, err := workspace.NewKeeper(partial.Name(), r.limits.DiskBytes)
	if err != nil {
		return []Change{}, err
	}
	changes, trees, err := r.compareTrees(keeper)
	manifest := workspace.Manifest{ID: r.result.ID, Began: r.files.began.UTC(), Trees: trees}
	for _, name := range r.protectedPaths() {
		manifest.Protected = append(manifest.Protected, workspace.Text(name))
	}
	if err := errors.Join(err, keeper.Finish(manifest)); err != nil {
		return changes, err
	}
	kept, err := state.Make(state.State, keptDir)
	if err != nil {
		return changes, err
	}
	// jailctl sees the folder whole or not at all.
	final := path.Join(kept, r.result.ID)
	if unix.Renameat2(unix.AT_FDCWD, partial.Name(), unix.AT_FDCWD, final, unix.RENAME_EXCHANGE) != nil {
		if err := errors.Join(os.RemoveAll(final), os.Rename(partial.Name(), final)); err != nil {
			return changes, err
		}
	}
	if err := os.Symlink(r.result.ID, final+".last"); err != nil {
		return changes, err
	}
	return changes, os.Rename(final+".last", path.Join(kept, "last"))
}

// claimFolder makes a folder of this run's under a name in the state folder,
// and clears away any there that a killed run left. release removes it.
func claimFolder(name, id string) (dir *os.File, release func(), err error) {
	parent, err := state.Make(state.State, name)
	if err != nil {
		return nil, nil, err
	}
	lock := func(name string, how int) (*os.File, error) {
		file, err := os.Open(name)
		if err == nil {
			if err = unix.Flock(int(file.Fd()), how); err != nil {
				file.Close()
			}
		}
		return file, err
	}
	// The parent's lock covers the moment between making a folder and locking it.
	all, err := lock(parent, unix.LOCK_EX)
	if err != nil {
		return nil, nil, err
	}
	defer all.Close()
	others, _ := all.Readdirnames(-1)
	for _, other := range others {
		if abandoned, err := lock(path.Join(parent, other), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			_ = workspace.Remove(abandoned.Name())
			abandoned.Close()
		}
	}
	if err := os.Mkdir(path.Join(parent, id), 0o700); err != nil {
		return nil, nil, err
	}
	if dir, err = lock(path.Join(parent, id), unix.LOCK_EX); err != nil {
		return nil, nil, err
	}
	return dir, func() {
		_ = workspace.Remove(dir.Name()) // the next run clears what this one cannot
		dir.Close()
	}, nil
}
