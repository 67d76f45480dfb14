package review

import (
	"path"
	"slices"
	"strings"
)

// venvParts are what a venv adds to a folder that also holds other things.
var venvParts = []string{"pyvenv.cfg", "bin", "include", "lib", "lib64"}

// bundleEnvironments holds back all of a venv, conda environment or node_modules
// if any of it is held back, since one without its programs is of no use.
func (p *plan) bundleEnvironments() {
	find := outermost(p.environmentAt)
	members := map[string][]*change{}
	var tops []string
	for _, c := range p.changes {
		if c.repository != "" {
			continue
		}
		top := find(c.folder(), string(c.tree.Root))
		if config := path.Dir(c.path) + "/pyvenv.cfg"; top == "" && p.at[config] != nil && slices.Contains(venvParts, path.Base(c.path)) {
			top = config
		}
		if top != "" && members[top] == nil {
			tops = append(tops, top)
		}
		members[top] = append(members[top], c)
	}
	for _, top := range tops {
		i := slices.IndexFunc(members[top], func(c *change) bool { return c.hold != nil })
		if i < 0 {
			continue
		}
		b, first := p.newBundle(top, "the environment"), members[top][i].hold
		b.holdBack(top, "an environment lands whole or not at all, and a part is held back ("+p.short(first.top)+": "+first.why+")")
		for _, c := range members[top] {
			// Naming the environment answers for what lies in it, but not for a folder above it.
			if c.hold != nil && strings.HasPrefix(c.hold.top, strings.TrimSuffix(top, "/pyvenv.cfg")+"/") {
				c.hold = p.holdAlways(c)
			}
			b.add(c)
		}
	}
}

// environmentAt returns the path that names the environment that a folder is, or is a part of.
func (p *plan) environmentAt(folder, root string) string {
	if folder == root {
		return ""
	}
	c := p.at[folder]
	for _, marker := range []string{folder + "/pyvenv.cfg", folder + "/conda-meta"} {
		// A marker that a program drops into src does not make all of src one thing to accept unread.
		if p.existed(marker) || p.at[marker] != nil && c != nil && c.makesFolder() {
			return folder
		}
	}
	if config := path.Dir(folder) + "/pyvenv.cfg"; p.at[config] != nil && slices.Contains(venvParts, path.Base(folder)) {
		return config
	} else if path.Base(folder) == "node_modules" {
		return folder
	}
	return ""
}
