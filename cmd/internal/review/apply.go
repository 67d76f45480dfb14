package review

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/workspace"
)

// An Outcome says what an apply did. If there are Conflicts it did nothing.
type Outcome struct {
	ID        string `json:"id"`
	Applied   []Note `json:"applied"`
	Held      []Note `json:"held"`
	Conflicts []Note `json:"conflicts"`
}

// A Note is about one path on the host.
type Note struct {
	Path string `json:"path"`
	Kind string `json:"kind,omitempty"`
	Why  string `json:"why,omitempty"`
}

// Apply lands the changes at or beneath paths, or all of them. Once none is
// left they are no longer kept. Ending ctx stops it, if the host is still untouched.
func (k *Kept) Apply(ctx context.Context, paths []string) (*Outcome, error) {
	chosen, err := k.choose(paths)
	if err != nil {
		return nil, err
	}
	if len(chosen) == 0 && slices.ContainsFunc(k.manifest.Trees, func(tree workspace.Changes) bool { return tree.Incomplete }) {
		return nil, errors.New("the run left some changes behind, so a deletion here may be half of a move; read the diff, and name the paths to apply")
	}
	var interrupted journal
	resumed, err := k.readJSON(journalName, &interrupted)
	if err != nil {
		return nil, err
	}
	interrupted.tidy(k.host)

	outcome := &Outcome{ID: k.ID, Applied: []Note{}, Held: []Note{}, Conflicts: []Note{}}
	wanted := k.wanted(chosen, outcome)
	var steps []*step
	for _, it := range k.items {
		if !wanted[it.path] {
			continue
		}
		s := &step{item: it, found: k.host.stat(it.path)}
		if done, conflict := k.check(it, wanted, resumed); conflict != "" {
			outcome.Conflicts = append(outcome.Conflicts, Note{it.path, it.kind(), conflict})
		} else if !done {
			steps = append(steps, s)
		}
	}
	if len(outcome.Conflicts) > 0 {
		return outcome, nil
	}
	if err := k.land(ctx, steps, resumed); err != nil {
		return nil, err
	}
	for _, it := range k.items {
		if wanted[it.path] {
			k.applied = append(k.applied, workspace.Text(it.path))
			outcome.Applied = append(outcome.Applied, Note{Path: it.path, Kind: it.kind()})
		}
	}
	if len(outcome.Applied) == len(k.items) {
		return outcome, k.remove()
	}
	if err := k.writeJSON(appliedName, k.applied); err != nil {
		return outcome, err
	}
	return outcome, os.RemoveAll(k.file(journalName))
}

// wanted picks the chosen changes that are not held back, with the new folders that they need.
func (k *Kept) wanted(chosen choice, outcome *Outcome) map[string]bool {
	wanted, named := map[string]bool{}, map[string]bool{}
	// Backwards, so that a folder is judged after what it holds.
	keeps := map[string]bool{}
	for _, it := range slices.Backward(k.items) {
		held := k.hold(it)
		if held != nil && chosen.names(it.path, held.top) {
			held = nil
		}
		if held == nil && it.removesFolder() && keeps[it.path] {
			held = &hold{it.path, "something in it is held back"}
		}
		switch {
		case wanted[it.path]:
		case !chosen.includes(it.path):
		case held == nil:
			wanted[it.path] = true
		case !named[held.top]:
			named[held.top] = true
			outcome.Held = append(outcome.Held, Note{Path: held.top, Why: held.why})
		}
		if parent := k.byPath[path.Dir(it.path)]; !wanted[it.path] {
			keeps[path.Dir(it.path)] = true
		} else if it.New != nil && parent != nil && parent.makesFolder() {
			wanted[parent.path] = true
		}
	}
	slices.Reverse(outcome.Held)
	return wanted
}

// check compares a change with the host as it is now. resumed says that an
// interrupted apply may have taken it part of the way.
func (k *Kept) check(it *item, wanted map[string]bool, resumed bool) (done bool, conflict string) {
	now, err := k.host.inspect(it.path)
	folder := now.Is(workspace.Folder)
	switch {
	case err == unix.EACCES && resumed:
		return true, "" // the last step closed its folder
	case err != nil:
		return false, "it cannot be read: " + err.Error()
	case it.twice:
		return false, "two shares or inputs changed it differently"
	case now.Equal(it.New):
		return true, ""
	case resumed && now.Is(workspace.File) && it.New.Is(workspace.File) && now.SHA256 == "" && !now.Equal(it.Old) && now.Mode == it.New.Mode && now.Size == it.New.Size:
		return true, ""
	case folder && it.makesFolder():
		return !resumed, ""
	case it.Stale:
		return false, "the host changed it during the run"
	case folder && it.removesFolder():
		return false, k.checkEmptied(it.path, wanted)
	case now == nil && resumed && (it.removesFolder() || it.makesFolder()):
	case now.Equal(it.Old), k.onlyRefreshed(it, now):
	case now == nil:
		return false, "the host has deleted it"
	case it.Old == nil:
		return false, "the host has made it too"
	default:
		return false, "the host has changed it"
	}
	if parent := path.Dir(it.path); !k.host.isFolder(parent) && (!wanted[parent] || !k.byPath[parent].makesFolder()) {
		return false, "the host has removed its folder"
	}
	return false, ""
}

func (k *Kept) checkEmptied(folder string, wanted map[string]bool) (conflict string) {
	names, err := k.host.names(folder)
	if err != nil {
		return "it cannot be read: " + err.Error()
	}
	for _, name := range names {
		if !wanted[path.Join(folder, name)] {
			return "it holds " + name + ", which the run did not delete"
		}
	}
	return ""
}

// onlyRefreshed reports whether the host's git index has changed in its caches alone.
func (k *Kept) onlyRefreshed(it *item, now *workspace.Node) bool {
	if path.Base(it.path) != "index" || k.repositoryOf(it) == "" || !now.Is(workspace.File) || !it.Old.Is(workspace.File) || it.Old.At == nil {
		return false
	}
	file, err := k.host.open(it.path, unix.O_RDONLY)
	if err != nil {
		return false
	}
	defer file.Close()
	var before bytes.Buffer
	after, err := io.ReadAll(io.LimitReader(file, 2*it.Old.Size+1<<20))
	return err == nil && k.copyContent(&before, it.Old) == nil && workspace.SameIndex(before.Bytes(), after)
}

// describe words a failure to land a path.
func describe(doing, name string, err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno
	}
	return fmt.Errorf("%s %s: %w", doing, name, err)
}
