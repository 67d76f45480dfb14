package review

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/cmd/internal/review/gitdir"
	"github.com/jail/jail/rootfs/git"
	"github.com/jail/jail/rootfs/workspace"
)

// A Branch is a ref that an apply adds to a repository whose history the host has changed too.
type Branch struct {
	Repository string `json:"repository"`
	Ref        string `json:"ref"`
	Commit     string `json:"commit"`
}

// hasDiverged reports whether the host has changed a part of the history that the run changed too.
func (r *repository) hasDiverged() bool {
	if slices.Contains(r.interrupted.Branched, workspace.Text(r.history.top)) {
		return true
	}
	all := map[string]bool{}
	for _, c := range r.history.changes {
		all[c.path] = true
	}
	return slices.ContainsFunc(r.history.changes, func(c *change) bool {
		// An interrupted apply may have left temporary files, and an index in another form.
		if c.skipped || r.resumed && (c.removesFolder() || path.Base(c.path) == "index") {
			return false
		}
		_, conflict := r.check(c, all, r.resumed)
		return conflict != ""
	})
}

// canBranch reports whether the run's commits can be added beside the host's, with loose refs.
// A command that stopped midway has left files that mean nothing without its state.
func (r *repository) canBranch() bool {
	return !slices.ContainsFunc(r.dirs, func(dir *gitFolder) bool {
		return r.existed(dir.common+"/reftable") || slices.ContainsFunc(dir.changes, func(c *change) bool {
			first, _, _ := strings.Cut(dir.nameOf(c), "/")
			return c.New != nil && operationOf(first) != ""
		})
	})
}

// A branching turns the changes to one store of objects into additions alone: the new
// objects, and refs with names that are free. The host's refs, HEAD and index stay as they are.
type branching struct {
	*inspection
	// refs are the host's as they are now, with those that are added.
	refs gitdir.Refs
	// top is the path to name for what withholds a branch.
	top string
}

func (in *inspection) branch(dirs []*gitFolder) {
	b := &branching{inspection: in, top: in.firstChanged(in.common, "refs", "packed-refs", "HEAD", "objects")}
	before, beforeErr := gitdir.ReadRefs(in.before, in.common, in.hash)
	after, afterErr := gitdir.ReadRefs(in.after, in.common, in.hash)
	heads, listed := make([]git.ID, len(dirs)), make([]bool, len(dirs))
	for i, dir := range dirs {
		heads[i], listed[i] = in.runsHead(dir, before, after)
	}
	for _, dir := range dirs {
		in.keepOnlyNewObjects(dir)
	}
	var hostErr error
	b.refs, hostErr = gitdir.ReadRefs(in.before, in.common, in.hash)
	if err := cmp.Or(beforeErr, afterErr, hostErr); err != nil {
		in.history.withhold(b.top, in.unchecked(err))
		return
	}
	in.store = gitdir.OpenStore(in.after, in.common+"/objects", in.hash)
	defer in.store.Close()
	in.verifyObjects()
	b.warn("the host has changed this history too, so its HEAD, index and refs stay as they are")
	for i, dir := range dirs {
		if !listed[i] && in.fresh[heads[i]] {
			in.history.withhold(b.top, "only a reflog leads to its commit "+heads[i].Short()+", so the diff does not list it")
		}
		b.addHead(dir, heads[i])
	}
	for _, name := range sortedKeys(before.Values, after.Values) {
		if was, is := before.Values[name].ID, after.Values[name].ID; was != is && is != b.refs.Values[name].ID {
			b.addOther(name, was, is, slices.Contains(heads, is))
		}
	}
	in.checkReachable(nil)
}

// runsHead returns the commit that the run left HEAD at, or "" if it did not move it.
// listed says that a ref leads to it, since the program can write any commit in a reflog.
func (in *inspection) runsHead(dir *gitFolder, before, after gitdir.Refs) (head git.ID, listed bool) {
	own := [2]gitdir.Refs{before, after}
	if dir.path != dir.common {
		own[0], _ = gitdir.ReadRefs(in.before, dir.path, in.hash) // what cannot be read has no HEAD
		own[1], _ = gitdir.ReadRefs(in.after, dir.path, in.hash)
	}
	head = resolveHead(own[1], after)
	// Unless the run changed the file HEAD, it is the host's, which may have switched branches since.
	if log := own[1].Logs["HEAD"]; len(log) > 0 && in.at[dir.path+"/logs/HEAD"] != nil && !log[len(log)-1].New.IsZero() {
		logged := log[len(log)-1].New
		for name, ref := range after.Values {
			listed = listed || ref.ID == logged && strings.HasPrefix(name, "refs/heads/")
		}
		return logged, listed || logged == head
	} else if head != resolveHead(own[0], before) {
		return head, true
	}
	return "", true
}

// keepOnlyNewObjects skips every other change to a git folder, so that views show the host's own files there.
func (in *inspection) keepOnlyNewObjects(dir *gitFolder) {
	folders := map[string]bool{}
	for _, c := range dir.changes {
		isNew := c.Old == nil && c.New != nil && strings.HasPrefix(c.path, in.common+"/objects/") && objectFile().MatchString(c.path)
		if isNew && c.New.Is(workspace.File) {
			now, _ := workspace.Inspect(c.path) // the check reports a failure
			isNew = now == nil || now.Equal(c.New)
		}
		if isNew {
			c.Stale = false // its name says what it holds
			continue
		}
		c.skipped, folders[path.Dir(c.path)] = true, true
		delete(in.at, c.path)
	}
	for folder := range folders {
		in.within[folder] = slices.DeleteFunc(in.within[folder], func(c *change) bool { return in.at[c.path] == nil })
	}
}

// addHead gives a branch to the commits at the run's HEAD that the host's lacks.
func (b *branching) addHead(dir *gitFolder, head git.ID) {
	if head == "" {
		return
	}
	own, _ := gitdir.ReadRefs(b.before, dir.path, b.hash) // with no HEAD, every commit is new to it
	var hostHead []git.ID
	if id := resolveHead(own, b.refs); id != "" {
		hostHead = append(hostHead, id)
	}
	gained, err := gitdir.Only([]git.ID{head}, hostHead, b.commit)
	if err == nil && b.commit(head) == nil {
		err = fmt.Errorf("HEAD would be at %s, which is no commit", head.Short())
	}
	if err != nil {
		b.history.withhold(b.top, b.unchecked(err))
		return
	} else if len(gained) == 0 {
		return
	}
	name := b.ownName(strings.TrimPrefix(dir.path[len(b.common):], "/worktrees/"))
	b.addRef(name, head)
	s := &staging{inspection: b.inspection, dir: dir, worktree: b.worktreeOf(dir), top: b.top}
	if s.worktree != "" {
		left, err := s.carryFiles(gained, head, resolveHead(own, b.refs))
		if err != nil {
			b.history.withhold(b.top, b.unchecked(err))
		}
		short := strings.TrimPrefix(name, "refs/heads/")
		b.warn("the branch %s has the run's %s, with %s not written to the working tree; to bring them in: git merge %[1]s",
			short, Counted(len(gained), "commit"), Counted(left, "changed file"))
	}
}

// addOther deals with a ref that the run added, moved or deleted, and that the host does not have so.
func (b *branching) addOther(name string, was, is git.ID, isHead bool) {
	branch, isBranch := strings.CutPrefix(name, "refs/heads/")
	switch {
	case !isBranch && !strings.HasPrefix(name, "refs/tags/") && name != "refs/stash", !gitdir.ValidRefName(name):
	case is == "":
		b.warn("%s is not deleted", name)
	case strings.HasPrefix(name, "refs/tags/"+strings.TrimPrefix(b.ownName(""), "refs/heads/")):
		b.warn("%s is not added, since git merge would take it for the branch", name) // see gitrevisions(7)
	case was == "" && name != "refs/stash" && b.isFree(name):
		b.addRef(name, is)
		b.warn("%s is new", name)
	case isBranch && isHead:
	case isBranch, name == "refs/stash":
		own := b.ownName(cmp.Or(strings.TrimPrefix(branch, "refs/"), name))
		b.addRef(own, is)
		b.warn("%s stays where it is, and the run's is %s", name, own)
	default:
		b.warn("%s stays where it is, and not at %s", name, is.Short())
	}
}

func (b *branching) warn(format string, args ...any) {
	b.history.warnings = append(b.history.warnings, b.short(b.common)+": "+fmt.Sprintf(format, args...))
}

// ownName returns jail/ID, with a suffix if there is one. Git cannot have that beside a branch named jail.
func (b *branching) ownName(suffix string) string {
	name := "refs/heads/jail/" + b.ID
	if _, taken := b.refs.Values["refs/heads/jail"]; taken {
		name = "refs/heads/jail-" + b.ID
	}
	if suffix != "" {
		name += "-" + suffix
	}
	return name
}

// isFree reports whether git could add a ref: none has its name, or lies above or beneath it.
func (b *branching) isFree(name string) bool {
	for above := name; above != "."; above = path.Dir(above) {
		if _, taken := b.refs.Values[above]; taken {
			return false
		}
	}
	for other := range b.refs.Values {
		if strings.HasPrefix(other, name+"/") {
			return false
		}
	}
	return !b.host.isFolder(b.common + "/" + name)
}

func (b *branching) addRef(name string, id git.ID) {
	b.roots = append(b.roots, gitdir.Link{ID: id})
	b.history.branches = append(b.history.branches, Branch{b.common, name, id.String()})
	if b.refs.Values[name].ID == id {
		return
	} else if !gitdir.ValidRefName(name) || !b.isFree(name) {
		b.history.withhold(b.top, "its commits need the name "+name+", which git cannot give them; rename the branch that has it")
		return
	}
	b.refs.Values[name] = gitdir.Ref{ID: id}
	text := []byte(id.String() + "\n")
	c := &change{path: b.common + "/" + name, tree: b.history.changes[0].tree, repository: b.history.top, bundle: b.history, rewritten: text}
	c.New = &workspace.Node{Type: workspace.File, Mode: 0o666 &^ uint32(umask()), Size: int64(len(text)), SHA256: fmt.Sprintf("%x", sha256.Sum256(text))}
	b.history.refs = append(b.history.refs, c)
}
