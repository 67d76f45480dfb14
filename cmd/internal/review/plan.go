package review

import (
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

// A plan is a run's changes as they would be applied to the host as it is now.
// Diff and Apply both start from one, so that they cannot disagree.
type plan struct {
	*Kept
	rules
	purpose
	// changes are sorted by path, so each folder comes before what it holds.
	changes []*change
	// within has the changes in each folder.
	within map[string][]*change
	// bundles are in an order where each depends only on those before it.
	bundles []*bundle
	// gitWays are the names that git passes to reach its config and hooks.
	gitWays map[string]bool
}

// A change is one to an absolute path. In a plan, New is as it will be applied.
type change struct {
	workspace.Change
	path string
	tree *workspace.Changes
	// twice says that another share or input changed the same path differently.
	twice bool

	// A plan sets the rest.

	// withheld is nil once it joins a bundle, which takes over the reason.
	withheld *reason
	// bundle is the one that it belongs to, and tiedTo the one whose git operation changed it.
	bundle, tiedTo *bundle
	// repository is the git folder that it lies in or is.
	repository string
	// unexpected says that it lies in a repository's history, where git would not have made it.
	unexpected bool
	// askedMode is the mode that the program set, if it is applied with another.
	askedMode uint32
	// rewritten, if not nil, is applied in place of the kept content.
	rewritten []byte
	// skipped says that nothing of it is written, though it counts as applied.
	skipped bool
}

func (c *change) removesFolder() bool {
	return c.Old.Is(workspace.Folder) && !c.New.Is(workspace.Folder)
}

func (c *change) makesFolder() bool {
	return c.New.Is(workspace.Folder) && !c.Old.Is(workspace.Folder)
}

// A bundle is changes that are applied together or not at all.
type bundle struct {
	// top is the path that selects all of it, and what describes it in messages.
	top, what string
	changes   []*change
	// reasons must all be lifted, by naming their paths, for any of it to be applied.
	reasons []reason
	// tied are the files that a git operation changed. Each can still be applied by its own name.
	tied []*change
	// staged are the changes that its index stages, by that index.
	staged map[string][]*change
	// after is a bundle that must be applied if this one is.
	after *bundle
	// notes say what it does, for a diff. Apply repeats the warnings.
	notes, warnings []string
}

func (p *plan) newBundle(top, what string) *bundle {
	b := &bundle{top: top, what: what, staged: map[string][]*change{}}
	p.bundles = append(p.bundles, b)
	return b
}

// add takes in a change. A reason to withhold that change now withholds the whole bundle.
func (b *bundle) add(c *change) {
	c.bundle, b.changes = b, append(b.changes, c)
	if c.withheld != nil {
		b.reasons, c.withheld = append(b.reasons, *c.withheld), nil
	}
}

func (b *bundle) withhold(top, why string) { b.reasons = append(b.reasons, reason{top, why}) }

// A purpose is what a plan is made for.
type purpose struct {
	// describes adds the notes that only a diff has use for.
	describes bool
}

func (k *Kept) plan(purpose purpose) *plan {
	p := &plan{Kept: k, purpose: purpose, within: map[string][]*change{}, gitWays: map[string]bool{}}
	p.rules = rules{at: map[string]*change{}, gitControls: map[string]bool{}, protected: k.manifest.Protected, began: k.manifest.Began, hostNow: k.host}
	for _, stored := range k.unapplied {
		c := new(*stored)
		p.changes, p.at[c.path] = append(p.changes, c), c
		p.within[path.Dir(c.path)] = append(p.within[path.Dir(c.path)], c)
	}
	p.limitModes()
	p.findRepositories()
	p.findGitControls()
	for _, c := range p.changes {
		c.withheld = p.whyWithheld(c)
	}
	p.bundleEnvironments()
	p.bundleRepositories()
	return p
}

// formerRoots lists the other paths that a tree's folder has had since the run began.
func formerRoots(tree *workspace.Changes) (roots []string) {
	if tree.Anchor != nil {
		for _, root := range tree.Anchor.Paths {
			if root != tree.Root {
				roots = append(roots, string(root))
			}
		}
	}
	return roots
}

// umask can be read only by setting it.
var umask = sync.OnceValue(func() int {
	mask := unix.Umask(0o077)
	unix.Umask(mask)
	return mask
})

// limitModes keeps a program from letting other users write to the caller's
// files. The group may, where the caller's umask or the tree itself lets it.
func (p *plan) limitModes() {
	forbidden := map[*workspace.Changes]uint32{}
	for _, c := range p.changes {
		if forbidden[c.tree] == 0 {
			forbidden[c.tree] = 0o022
			if umask()&0o020 == 0 || p.host.stat(string(c.tree.Root)).Mode&0o022 == 0o020 {
				forbidden[c.tree] = 0o002
			}
		}
		if c.New == nil {
			continue
		}
		excess := c.New.Mode & forbidden[c.tree]
		if c.Old.Is(c.New.Type) {
			excess &^= c.Old.Mode
		}
		if excess != 0 {
			limited := *c.New
			limited.Mode &^= excess
			c.askedMode, c.New, c.skipped = c.New.Mode, &limited, limited.Equal(c.Old)
		}
	}
}

// beneath returns the changes at or beneath a path.
func (p *plan) beneath(name string) []*change {
	search := func(name string) int {
		i, _ := slices.BinarySearchFunc(p.changes, name, func(c *change, name string) int { return strings.Compare(c.path, name) })
		return i
	}
	folder := strings.TrimSuffix(name, "/")
	inner := p.changes[search(folder+"/"):search(folder+"0")] // '0' follows '/'
	if c := p.at[name]; c != nil {
		return append([]*change{c}, inner...)
	}
	return inner
}

func (p *plan) changedWithin(name string) bool { return len(p.beneath(name)) > 0 }

// outermost remembers, for each folder, what look finds first on the way down to it from the root of a tree.
func outermost(look func(folder, root string) string) func(folder, root string) string {
	known := map[[2]string]string{}
	var find func(folder, root string) string
	find = func(folder, root string) string {
		found, seen := known[[2]string{folder, root}]
		if !seen && rootfs.Within(folder, root) {
			if folder != root {
				found = find(path.Dir(folder), root)
			}
			if found == "" {
				found = look(folder, root)
			}
			known[[2]string{folder, root}] = found
		}
		return found
	}
	return find
}

// folder is the path itself if it is or was a folder, and otherwise the one that holds it.
func (c *change) folder() string {
	if c.Old.Is(workspace.Folder) || c.New.Is(workspace.Folder) {
		return c.path
	}
	return path.Dir(c.path)
}
