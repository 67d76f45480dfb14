package review

import (
	"path"
	"slices"
	"strings"
)

// venvParts are what a venv adds to a folder that also holds other things.
var venvParts = []string{"pyvenv.cfg", "bin", "include", "lib", "lib64"}

// bundleEnvironments withholds all of a venv, conda environment or node_modules
// if any of it is withheld, since one without its programs is of no use.
func (p *plan) bundleEnvironments() {
	find := outermost(p.environmentAt)
	byTop := map[string][]*change{}
	var tops []string
	for _, c := range p.changes {
		if c.repository != "" {
			continue
		}
		top := find(c.folder(), string(c.tree.Root))
		if config := path.Dir(c.path) + "/pyvenv.cfg"; top == "" && p.at[config] != nil && slices.Contains(venvParts, path.Base(c.path)) {
			top = config
		}
		if top != "" && byTop[top] == nil {
			tops = append(tops, top)
		}
		byTop[top] = append(byTop[top], c)
	}
	for _, top := range tops {
		i := slices.IndexFunc(byTop[top], func(c *change) bool { return c.withheld != nil })
		if i < 0 {
			continue
		}
		b, first := p.newBundle(top, "the environment"), byTop[top][i].withheld
		b.withhold(top, "an environment lands whole or not at all, and a part is held back ("+p.short(first.top)+": "+first.why+")")
		for _, c := range byTop[top] {
			// Naming the environment lifts the reasons within it, but not one about a folder above it.
			if c.withheld != nil && strings.HasPrefix(c.withheld.top, strings.TrimSuffix(top, "/pyvenv.cfg")+"/") {
				c.withheld = p.alwaysWithheld(c)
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
