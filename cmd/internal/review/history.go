package review

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/cmd/internal/review/gitdir"
	"github.com/jail/jail/rootfs/git"
	"github.com/jail/jail/rootfs/workspace"
)

// An inspection works out what the changes to one store of objects, and to the
// git folders that use it, would make git show or check out.
type inspection struct {
	*repository
	common        string
	hash          git.Hash
	before, after view
	// partial says that the repository fetches missing objects on demand.
	partial bool
	store   *gitdir.Store
	// fresh are the objects that are new to the host, and roots are those that the changes newly name.
	fresh map[git.ID]bool
	roots []gitdir.Link
	// tips are what the refs name, before and after the changes.
	tips [2][]git.ID
}

func (r *repository) inspect() {
	for _, dir := range r.dirs {
		r.dropCaches(dir)
	}
	done := map[string]bool{}
	for _, first := range r.dirs {
		if !done[first.common] {
			done[first.common] = true
			r.inspectStore(first.common, slices.DeleteFunc(slices.Clone(r.dirs), func(dir *gitFolder) bool { return dir.common != first.common }))
		}
	}
}

func (r *repository) inspectStore(common string, dirs []*gitFolder) {
	in := &inspection{repository: r, common: common, before: view{plan: r.plan}, fresh: map[git.ID]bool{}}
	// What git would not have written is withheld already, and needs no second reason.
	in.after = view{r.plan, func(c *change) bool { return c.bundle == r.history && !c.unexpected }}
	in.readFormat()
	in.store = gitdir.OpenStore(in.after, common+"/objects", in.hash)
	defer in.store.Close()
	removed := in.verifyObjects()
	for _, dir := range dirs {
		in.inspectFolder(dir)
	}
	in.checkShallow()
	in.checkReachable(removed)
	if r.describes {
		in.listCommits()
	}
}

func (r *repository) note(dir, format string, args ...any) {
	r.history.notes = append(r.history.notes, r.short(dir)+": "+fmt.Sprintf(format, args...))
}

func (r *repository) noteList(dir, what string, names []string) {
	if len(names) > 0 {
		r.note(dir, "%s: %s", what, strings.Join(names, ", "))
	}
}

// withholdAt withholds the history under the first of some names in dir that has a change, since only such a path can be named.
func (in *inspection) withholdAt(dir, why string, names ...string) {
	for _, name := range names {
		if in.changedWithin(dir + "/" + name) {
			in.history.withhold(dir+"/"+name, why)
			return
		}
	}
	in.history.withhold(in.history.top, why)
}

func (in *inspection) unchecked(err error) string {
	return "it cannot be checked: " + strings.ReplaceAll(err.Error(), strings.TrimSuffix(in.Base, "/")+"/", "")
}

var (
	extensions   = lazyRegexp(`(?im)^\s*\[extensions\]`)
	partialClone = lazyRegexp(`(?im)^\s*(promisor\s*=\s*true|partialclone\s*=)`)
)

// readFormat takes the repository's format from the host's config or, in a new repository, from the run's.
func (in *inspection) readFormat() {
	name, files := resolveFrom(in.common, "config"), in.before
	c := in.at[name]
	isNew := c != nil && c.Old == nil && !in.existed(in.common+"/HEAD")
	if isNew {
		files.applies = func(other *change) bool { return other == c }
	}
	config, _ := gitdir.ReadFile(files, name) // with the wrong hash nothing parses, so all is withheld
	in.hash, in.partial = gitdir.HashIn(config), partialClone().Match(config)
	if isNew && c.bundle == nil && (in.partial || extensions().Match(config)) {
		in.history.add(c) // git cannot read the history without it
	}
}

// dropCaches applies no cache, lock or temporary file of the run's. It removes
// the host's cache too where git replaced it, as it may name objects that have gone.
func (r *repository) dropCaches(dir *gitFolder) {
	var dropped []string
	for _, c := range dir.changes {
		if name := dir.nameOf(c); c.New.Is(workspace.File) && (cacheFile().MatchString(name) || leftoverFile().MatchString(name)) {
			c.New, c.askedMode, c.skipped = nil, 0, c.Old == nil
			dropped = append(dropped, name)
		}
	}
	r.noteList(dir.path, "caches and leftovers, which git does without, are left out", dropped)
}

func (dir *gitFolder) nameOf(c *change) string {
	return strings.TrimPrefix(c.path[len(dir.path):], "/")
}

func (in *inspection) inspectFolder(dir *gitFolder) {
	var notes []string
	for _, c := range dir.changes {
		name := dir.nameOf(c)
		first, _, _ := strings.Cut(name, "/")
		if operation := operationOf(first); operation != "" {
			dir.rewroteFiles = true
			if state := in.at[dir.path+"/"+first]; state == nil || state.New != nil {
				dir.stop(dir.path+"/"+first, operation)
			} else if state == c {
				in.note(dir.path, "%s, which marks a stopped %s, is deleted", name, operation)
			}
		} else if slices.Contains(gitNotes, name) || path.Ext(name) == ".keep" || path.Ext(name) == ".promisor" {
			notes = append(notes, name)
			dir.rewroteFiles = dir.rewroteFiles || name == "ORIG_HEAD"
		}
	}
	in.noteList(dir.path, "git's own notes change", notes)
	heads := in.compareRefs(dir)
	staging := &staging{inspection: in, dir: dir, worktree: in.worktreeOf(dir), heads: heads}
	staging.compare()
	for _, r := range dir.stopped {
		in.history.withhold(r.top, r.why)
	}
	if dir.rewroteFiles {
		staging.tieFiles()
	}
}

// stop withholds an operation, since the next git command would go on with it, and a rebase runs what its list says.
func (dir *gitFolder) stop(top, operation string) {
	dir.rewroteFiles = true
	if why := "it is a stopped " + operation; !slices.ContainsFunc(dir.stopped, func(r reason) bool { return r.why == why }) {
		dir.stopped = append(dir.stopped, reason{top, why})
	}
}
