package review

import (
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

// hold says why a change is held back on its own account, if it is. A repository has further rules.
func (p *plan) hold(c *change) *hold {
	if held := p.holdAlways(c); held != nil || c.repository != "" {
		return held
	}
	root := string(c.tree.Root)
	if top := runUnaskedAt(root, string(c.Path)); top != "" {
		return &hold{top, "the host may run it unasked"}
	} else if top := p.obeyedAt(c.path); top != "" {
		return &hold{top, "git's config or a link among its hooks names it, so git may run it"}
	}
	place := root
	for name := range strings.SplitSeq(string(c.Path), "/") {
		place = path.Join(place, name)
		if why := p.completesRepository(place); why != "" {
			return &hold{place, why}
		}
	}
	switch name := path.Base(c.path); {
	case c.New.Is(workspace.Link) && p.leaves(c.path, string(c.New.Target), root, new(maxLinks)):
		return &hold{c.path, "it is a link that leaves the tree"}
	case c.New.Is(workspace.Link) && leadsToListed(name):
		return &hold{c.path, "the host may run what it leads to unasked"}
	case c.Old.Is(workspace.Link) && strings.HasPrefix(name, ".env"):
		return &hold{c.path, "the next run would no longer hide what it led to"}
	case c.removesFolder() && !c.Stale:
		if unseen := p.unseenIn(c.path); unseen != "" {
			return &hold{c.path, "it holds " + unseen + ", which the program was not given"}
		}
	}
	return nil
}

// unseenIn returns a name that a removed folder has had since before the run, and that the run
// did not delete. The program cannot have seen it, as a copy leaves out what is hidden.
func (p *plan) unseenIn(folder string) string {
	names, _ := p.host.names(folder) // apply reports a failure as a conflict
	for _, name := range names {
		if inner := path.Join(folder, name); p.at[inner] == nil {
			if changed := p.host.stat(inner).Ctim; changed.Nano() < p.manifest.Began.UnixNano() {
				return name
			}
		}
	}
	return ""
}

// holdAlways has the reasons that naming a folder above the change does not lift.
func (p *plan) holdAlways(c *change) *hold {
	// The run listed them under the name that the folder had then.
	for _, root := range append(formerRoots(c.tree), string(c.tree.Root)) {
		name := path.Join(root, string(c.Path))
		for _, protected := range p.manifest.Protected {
			if rootfs.Within(name, string(protected)) || !c.New.Is(workspace.Folder) && rootfs.Within(string(protected), name) {
				return &hold{c.path, "it would alter jail or jailctl, or the rules of the next run"}
			}
		}
	}
	if c.Held != "" {
		return &hold{c.path, c.Held}
	}
	return nil
}

// Git takes any folder with a HEAD, and objects or a commondir, for a bare repository, and obeys the steering names in it.
var (
	bareNames     = []string{"HEAD", "objects", "refs"}
	steeringNames = []string{"config", "commondir", "hooks"}
)

// completesRepository says why a path would make git obey its folder, whichever of the parts came first.
func (p *plan) completesRepository(place string) (why string) {
	folder := path.Dir(place)
	isPlace := func(name string) bool { return strings.EqualFold(name, path.Base(place)) }
	steers := slices.ContainsFunc(steeringNames, isPlace)
	if !steers && (p.at[place] == nil || !slices.ContainsFunc(bareNames, isPlace)) {
		return ""
	}
	existed := func(name string) bool { return p.existed(path.Join(folder, name)) }
	has := func(name string) bool {
		return isPlace(name) || existed(name) || slices.ContainsFunc([]string{name, strings.ToLower(name)}, func(name string) bool {
			return p.at[path.Join(folder, name)] != nil
		})
	}
	switch {
	case !has("HEAD") || !has("objects") && !has("commondir"):
		return ""
	case steers:
		return "git may run what it names"
	case slices.ContainsFunc(steeringNames, existed):
		return "it would make a repository of its folder, and git may run what the config or hooks there name"
	}
	return ""
}

const maxLinks = 40

// leaves reports whether a link could lead out of root, whichever of the changes are applied.
func (p *plan) leaves(link, target, root string, links *int) bool {
	if *links--; *links < 0 {
		return true
	}
	place := path.Dir(link)
	if path.IsAbs(target) {
		if !rootfs.Within(target, root) {
			return true
		}
		place, target = root, target[len(root):]
	}
	names, descended := strings.Split(target, "/"), false
	for i, name := range names {
		if name == "" || name == "." {
			continue
		}
		// Where ".." leads from a name depends on what that name turns out to be.
		if name == ".." && (descended || place == root) {
			return true
		}
		if place = path.Join(place, name); name == ".." {
			continue
		}
		descended = true
		var versions []*workspace.Node
		if changed := p.at[place]; changed != nil {
			versions = append(versions, changed.New)
		}
		if there, err := p.host.readlink(place); err == nil {
			versions = append(versions, &workspace.Node{Type: workspace.Link, Target: workspace.Text(there)})
		}
		for _, node := range versions {
			if node.Is(workspace.Link) && p.leaves(place, string(node.Target)+"/"+strings.Join(names[i+1:], "/"), root, links) {
				return true
			}
		}
	}
	return false
}
