package review

import (
	"fmt"
	"maps"
	"path"
	"strings"

	"github.com/jail/jail/cmd/internal/review/gitdir"
	"github.com/jail/jail/rootfs/git"
	"github.com/jail/jail/rootfs/workspace"
)

// verifyObjects checks each new object against its name. It returns those whose files go, which may live on in a new pack.
func (in *inspection) verifyObjects() (removed map[git.ID]bool) {
	removed = map[git.ID]bool{}
	objects, verified, failed := in.common+"/objects", map[string]bool{}, false
	for _, c := range in.beneath(objects) {
		node := in.after.node(c)
		was, is := c.Old.Is(workspace.File), node.Is(workspace.File)
		if was && is && c.Old.SHA256 == node.SHA256 || !was && !is {
			continue
		}
		var ids []git.ID
		var err error
		extension := path.Ext(c.path)
		pack := strings.TrimSuffix(c.path, extension)
		switch match := looseObject().FindStringSubmatch(c.path[len(in.common)+1:]); {
		case match != nil:
			if id := in.hash.Parse(match[1] + match[2]); id != "" {
				ids = append(ids, id)
			}
			if is {
				err = in.store.VerifyLoose(c.path, in.hash.Parse(match[1]+match[2]))
			}
		case extension != ".pack" && extension != ".idx" || path.Dir(c.path) != objects+"/pack" || verified[pack]:
		case is:
			verified[pack] = true
			ids, err = in.store.VerifyPack(pack)
		case !in.existed(pack + ".idx"): // git never saw it
		default:
			ids, err = gitdir.PackedIDs(in.before, pack, in.hash)
			if in.host.stat(pack+".idx").Mode == 0 {
				err = nil // an interrupted apply got as far as removing it
			}
		}
		if err != nil && !failed {
			failed = true
			in.history.withhold(objects, in.short(c.path)+" is damaged, or cannot be checked: "+err.Error())
		}
		for _, id := range ids {
			if is {
				in.fresh[id] = true
			} else {
				removed[id] = true
			}
		}
	}
	maps.DeleteFunc(in.fresh, func(id git.ID, _ bool) bool { return removed[id] })
	return removed
}

// shallow reads the commits whose parents git treats as absent.
func (in *inspection) shallow(files view) map[git.ID]bool {
	text, _ := gitdir.ReadFile(files, in.common+"/shallow") // without it, their parents are reported missing
	commits := map[git.ID]bool{}
	for line := range strings.Lines(string(text)) {
		commits[in.hash.Parse(strings.TrimSpace(line))] = true
	}
	return commits
}

func (in *inspection) checkShallow() {
	switch name := in.common + "/shallow"; {
	case in.at[name] == nil:
	case !in.existed(in.common + "/HEAD"):
		in.note(in.common, "it is a shallow clone")
	case !maps.Equal(in.shallow(in.before), in.shallow(in.after)):
		in.history.withhold(name, "it changes where git takes the history to begin")
	}
}

// checkReachable withholds changes after which git would need an object that it does not have.
func (in *inspection) checkReachable(removed map[git.ID]bool) {
	deleted := maps.Clone(removed)
	maps.DeleteFunc(deleted, func(id git.ID, _ bool) bool { return in.store.Has(id) })
	shallow := in.shallow(in.after)
	// What the host already had is taken to be complete.
	err := in.store.Walk(in.roots, shallow, func(id git.ID) (bool, error) {
		if !in.fresh[id] && !in.partial && !in.store.Has(id) {
			return false, fmt.Errorf("object %s would be missing", id.Short())
		}
		return in.fresh[id], nil
	})
	if err == nil && len(deleted) > 0 {
		var roots []gitdir.Link
		if roots, err = in.allRoots(); err == nil {
			err = in.store.Walk(roots, shallow, func(id git.ID) (bool, error) {
				if deleted[id] {
					return false, fmt.Errorf("object %s would be deleted while it is in use", id.Short())
				}
				return in.store.Has(id), nil
			})
		}
	}
	switch {
	case err != nil:
		in.withholdAt(in.common, "the history may be incomplete: "+err.Error(), "objects", "refs", "packed-refs", "reftable", "index", "logs", "HEAD")
	case len(deleted) > 0:
		in.note(in.common, "objects that no ref, reflog or index leads to are deleted for good: %d", len(deleted))
	}
	if len(in.fresh) > 0 || len(removed) > len(deleted) {
		in.note(in.common, "objects: %d new and %d repacked", len(in.fresh), len(removed)-len(deleted))
	}
}

// allRoots lists what the refs, reflogs and indexes of every worktree name, after the changes.
func (in *inspection) allRoots() (roots []gitdir.Link, err error) {
	dirs := []string{in.common}
	worktrees, _ := in.after.List(in.common + "/worktrees") // most repositories have none
	for _, name := range worktrees {
		if name, isFolder := strings.CutSuffix(name, "/"); isFolder {
			dirs = append(dirs, in.common+"/worktrees/"+name)
		}
	}
	add := func(id git.ID) {
		if !id.IsZero() {
			roots = append(roots, gitdir.Link{ID: id})
		}
	}
	for _, dir := range dirs {
		for _, b := range backends {
			refs, err := b.read(in.after, dir, in.hash)
			if err != nil {
				return nil, err
			}
			for name, ref := range refs.Values {
				if keepsObjects(name) {
					add(ref.ID)
				}
			}
			for _, log := range refs.Logs {
				for _, entry := range log {
					add(entry.Old)
					add(entry.New)
				}
			}
		}
		index, err := gitdir.ReadIndex(in.after, dir, in.hash)
		if err != nil {
			return nil, err
		}
		for _, entry := range index.Entries {
			roots = appendStaged(roots, entry)
		}
	}
	return roots, nil
}

// appendStaged adds the object that an index entry needs, if it needs one.
func appendStaged(roots []gitdir.Link, entry git.Entry) []gitdir.Link {
	if entry.Mode == git.ModeSubmodule || entry.Flags&git.IntentToAdd != 0 {
		return roots
	}
	return append(roots, gitdir.Link{ID: entry.ID, Blob: entry.Mode != git.ModeTree})
}
