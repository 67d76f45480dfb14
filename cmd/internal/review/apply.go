package review

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/rootfs/git"
	"github.com/jail/jail/rootfs/workspace"
)

// An Outcome says what an apply did. If there are Conflicts it did nothing.
type Outcome struct {
	ID string `json:"id"`
	// Folders are the shared folders, or inputs, that it changes.
	Folders   []string `json:"folders"`
	Applied   []Note   `json:"applied"`
	Held      []Note   `json:"held"`
	Conflicts []Note   `json:"conflicts"`
	// Warnings are about what was applied otherwise than its patch would suggest.
	Warnings []string `json:"warnings,omitempty"`
}

// A Note is about one path on the host.
type Note struct {
	Path string `json:"path"`
	Kind string `json:"kind,omitempty"`
	Why  string `json:"why,omitempty"`
}

// Apply applies the changes at or beneath paths, or all of them. Once none is left they are no
// longer kept. It calls announce with the folders that it is about to change, unless there is a
// conflict. Ending ctx stops it, if the host is still untouched.
func (k *Kept) Apply(ctx context.Context, paths []string, announce func(folders []string)) (*Outcome, error) {
	p := k.plan(purpose{})
	chosen, err := p.choose(paths)
	if err != nil {
		return nil, err
	}
	if len(chosen) == 0 && k.isIncomplete() {
		return nil, errors.New("the run left some changes behind, so a deletion here may be half of a move; read the diff, and name the paths to apply")
	}
	var interrupted journal
	resumed, err := k.readJSON(kept.JournalName, &interrupted)
	if err != nil {
		return nil, err
	}
	interrupted.tidy(k.host)

	d := p.decide(chosen)
	outcome := &Outcome{ID: k.ID, Folders: []string{}, Applied: []Note{}, Held: d.reasonsFor(p.changes), Conflicts: []Note{}}
	changes := slices.DeleteFunc(slices.Clone(p.changes), func(c *change) bool { return !d.applying[c.path] })
	var steps []*step
	for _, c := range changes {
		if c.skipped {
			continue
		} else if root := string(c.tree.Root); !slices.Contains(outcome.Folders, root) {
			outcome.Folders = append(outcome.Folders, root)
		}
		s := &step{change: c, found: k.host.stat(c.path)}
		if done, conflict := p.check(c, d.applying, resumed); conflict != "" {
			outcome.Conflicts = append(outcome.Conflicts, Note{c.path, c.Kind(), conflict})
		} else if !done {
			steps = append(steps, s)
		}
	}
	if len(outcome.Conflicts) > 0 {
		return outcome, nil
	} else if len(outcome.Folders) > 0 {
		announce(outcome.Folders)
	}
	if err := p.applySteps(ctx, steps, resumed); err != nil {
		return nil, err
	}
	outcome.Warnings = append(d.warnings(changes), k.leftOutNotes()...)
	for _, c := range changes {
		k.applied = append(k.applied, workspace.Text(c.path))
		if !c.skipped {
			outcome.Applied = append(outcome.Applied, Note{Path: c.path, Kind: c.Kind()})
		}
	}
	// Layers that could not all be read may hold more.
	if len(changes) == len(p.changes) && !k.leavesSome && (k.pending == nil || !k.isIncomplete()) {
		return outcome, k.remove()
	}
	if err := k.writeJSON(kept.AppliedName, k.applied); err != nil {
		return outcome, err
	}
	return outcome, os.RemoveAll(k.file(kept.JournalName))
}

// check compares a change with the host as it is now. resumed says that an
// interrupted apply may have taken it part of the way.
func (p *plan) check(c *change, applying map[string]bool, resumed bool) (done bool, conflict string) {
	now, err := workspace.Inspect(c.path)
	folder := now.Is(workspace.Folder)
	switch {
	case err == unix.EACCES && resumed:
		return true, "" // the last step closed its folder
	case err != nil:
		return false, "it cannot be read: " + err.Error()
	case c.twice:
		return false, "two shares or inputs changed it differently"
	case now.Equal(c.New), resumed && p.onlyRefreshed(c, c.New, now) && !now.Equal(c.Old):
		return true, ""
	case resumed && now.Is(workspace.File) && c.New.Is(workspace.File) && now.SHA256 == "" && !now.Equal(c.Old) && now.Mode == c.New.Mode && now.Size == c.New.Size:
		return true, ""
	case folder && c.makesFolder():
		return !resumed, ""
	case c.Stale:
		return false, "the host changed it during the run"
	case folder && c.removesFolder():
		return false, p.checkEmptied(c.path, applying)
	case now == nil && resumed && (c.removesFolder() || c.makesFolder()):
	case now.Equal(c.Old), p.onlyRefreshed(c, c.Old, now):
	case now == nil:
		return false, "the host has deleted it"
	case c.Old == nil:
		return false, "the host has made it too"
	default:
		return false, "the host has changed it"
	}
	if parent := path.Dir(c.path); !p.host.isFolder(parent) && (!applying[parent] || !p.at[parent].makesFolder()) {
		return false, "the host has removed its folder"
	}
	return false, ""
}

func (p *plan) checkEmptied(folder string, applying map[string]bool) (conflict string) {
	names, err := p.host.names(folder)
	if err != nil {
		return "it cannot be read: " + err.Error()
	}
	for _, name := range names {
		if !applying[path.Join(folder, name)] {
			return "it holds " + name + ", which the run did not delete"
		}
	}
	return ""
}

// onlyRefreshed reports whether the host's git index differs from a kept one in its caches alone.
func (p *plan) onlyRefreshed(c *change, kept, now *workspace.Node) bool {
	if path.Base(c.path) != "index" || c.repository == "" || !now.Is(workspace.File) || !kept.Is(workspace.File) || kept.At == nil {
		return false
	}
	file, err := p.host.open(c.path, unix.O_RDONLY)
	if err != nil {
		return false
	}
	defer file.Close()
	var before bytes.Buffer
	after, err := io.ReadAll(io.LimitReader(file, 2*kept.Size+1<<20))
	return err == nil && p.copyNode(&before, c, kept) == nil && git.SameIndex(before.Bytes(), after)
}

func (k *Kept) isIncomplete() bool {
	return slices.ContainsFunc(k.manifest.Trees, func(tree workspace.Changes) bool { return tree.Incomplete })
}
