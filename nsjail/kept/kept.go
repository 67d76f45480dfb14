// Package kept is the store of kept changes, in the state folder.
//
// A run writes straight to layers in pending/ID. When it ends they become
// kept/ID. If it is killed first, whoever next needs the changes does that.
//
// It is not an API, and may change in any release. Use package nsjail.
package kept

import (
	"cmp"
	"math"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/workspace"
)

// LastName, in [state.Kept], links to the ID of the latest run that was asked to keep.
const LastName = "last"

// MarkLast makes a run the last, before it can be refused or killed. Where that
// fails, as on a full disk, no run is: an earlier one must never pass for it.
func MarkLast(id string) error {
	dir, err := state.Kept.Make()
	if err != nil {
		return err
	}
	last, draft := path.Join(dir, LastName), path.Join(dir, id+".last")
	if err = os.Symlink(id, draft); err == nil {
		err = os.Rename(draft, last)
	}
	if err != nil {
		_, _ = os.Remove(draft), os.Remove(last)
	}
	return err
}

// Store compares a run's trees and keeps the changes, which appear whole or not at all.
func Store(run *workspace.Run, each func(root string, change workspace.Change)) (skipped []string, err error) {
	partial, release, err := Claim(state.Partial, run.ID)
	if err != nil {
		return nil, err
	}
	defer release()
	keeper, err := workspace.NewKeeper(run, partial.Name())
	if err != nil {
		return nil, err
	}
	skipped, err = run.Compare(keeper, each)
	if err := cmp.Or(err, keeper.Finish()); err != nil {
		return nil, err
	}
	dir, err := state.Kept.Make()
	if err != nil {
		return nil, err
	}
	return skipped, os.Rename(partial.Name(), path.Join(dir, run.ID))
}

// Bytes is the disk space that a run's changes take, or 0 if they are gone.
func Bytes(id string) (total int64) {
	top, _ := state.Dir(state.State)
	for _, folder := range []string{state.Kept.Name, state.Pending.Name} {
		if dir, err := os.Open(path.Join(top, folder, id)); err == nil {
			used := workspace.Measure(dir, workspace.Usage{Bytes: math.MaxInt64, Names: math.MaxInt64})
			total += used.Bytes + 4096
			dir.Close()
		}
	}
	return total
}

// Remove renames a run's folder before deleting it, so that nobody reads a half-deleted one.
func Remove(dir string) error {
	partial, err := state.Partial.Make()
	if gone := path.Join(partial, path.Base(dir)+".removed"); err == nil && os.Rename(dir, gone) == nil {
		dir = gone
	} else {
		// On a full disk, at least nothing is left that says how to read the rest.
		_, _ = os.Remove(path.Join(dir, runName)), os.Remove(path.Join(dir, workspace.ManifestName))
	}
	return workspace.Remove(dir)
}

// Claim makes and locks a run's folder in a state folder; release removes it.
// It first removes those of killed runs, unless they may hold changes.
func Claim(folder state.Folder, id string) (dir *os.File, release func(), err error) {
	parent, err := folder.Make()
	if err != nil {
		return nil, nil, err
	}
	// The parent's lock covers the moment between making a folder and locking it.
	all, err := workspace.Lock(parent, unix.LOCK_EX)
	if err != nil {
		return nil, nil, err
	}
	defer workspace.Unlock(all)
	others, _ := all.Readdirnames(-1)
	for _, other := range others {
		other = path.Join(parent, other)
		if folder == state.Pending && mayHaveChanges(other) {
			continue
		}
		if abandoned, err := workspace.Lock(other, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			if folder != state.Pending || !mayHaveChanges(other) { // its run may have begun and been killed since
				_ = workspace.Remove(other)
			}
			workspace.Unlock(abandoned)
		}
	}
	if err := os.Mkdir(path.Join(parent, id), 0o700); err != nil {
		return nil, nil, err
	}
	if dir, err = workspace.Lock(path.Join(parent, id), unix.LOCK_EX); err != nil {
		return nil, nil, err
	}
	return dir, func() {
		_ = workspace.Remove(dir.Name()) // the next run clears what this one cannot
		workspace.Unlock(dir)
	}, nil
}
