package review

import (
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// A choice is the paths that the user named. None means everything.
type choice map[string]bool

// choose finds each word from the working folder or, failing that, as a diff spells it.
func (p *plan) choose(words []string) (choice, error) {
	chosen := choice{}
	for _, word := range words {
		absolute, err := filepath.Abs(word)
		if err != nil {
			return nil, err
		}
		places := []string{path.Join(resolveFrom("/", path.Dir(absolute)), path.Base(absolute)), resolveFrom("/", absolute), path.Join(p.Base, word)}
		i := slices.IndexFunc(places, p.changedWithin)
		if i < 0 || word == "" {
			return nil, fmt.Errorf("run %s has no change left at %q; see jailctl diff --stat %[1]s", p.ID, word)
		}
		chosen[places[i]] = true
	}
	return chosen, nil
}

func (c choice) includes(name string) bool { return len(c) == 0 || c.names(name, "/") }

// names reports whether the user named a path, or a folder above it as far up as top.
func (c choice) names(name, top string) bool {
	for ; !c[name]; name = path.Dir(name) {
		if len(name) <= len(top) {
			return false
		}
	}
	return true
}

// A decision is which changes are applied for one choice of paths, and what withholds the others.
type decision struct {
	*plan
	chosen choice
	// applying has the paths of the changes that will be applied.
	applying map[string]bool
	// withheld has the changes that wait on their own account, and verdicts those that wait with a bundle.
	withheld map[*change]reason
	verdicts map[*bundle]verdict
}

// A verdict is on one bundle. If none of it was chosen, it is not applied, and has no reasons.
type verdict struct {
	applies bool
	// blocked says that something in it is withheld, and not merely left out of the choice.
	blocked bool
	reasons []reason
}

// decide depends on the plan and the choice alone.
func (p *plan) decide(chosen choice) *decision {
	d := &decision{p, chosen, map[string]bool{}, map[*change]reason{}, map[*bundle]verdict{}}
	for _, b := range p.bundles {
		d.verdicts[b] = d.judge(b)
	}
	// Backwards, so that a folder is judged after what it holds.
	staysFilled := map[string]bool{}
	for _, c := range slices.Backward(p.changes) {
		tiedTo := d.verdicts[c.tiedTo]
		switch {
		case d.applying[c.path]:
		case c.bundle != nil && !d.verdicts[c.bundle].applies:
		case c.bundle == nil && !chosen.includes(c.path) && !tiedTo.applies:
		case !d.released(c):
			d.withheld[c] = *c.withheld
		case tiedTo.blocked && !chosen[c.path]:
			d.withheld[c] = reason{c.path, "git changed it, so it waits with the history in " + p.short(c.tiedTo.top)}
		case c.removesFolder() && staysFilled[c.path]:
			d.withheld[c] = reason{c.path, "something in it is held back"}
		default:
			d.applying[c.path] = true
		}
		if parent := p.at[path.Dir(c.path)]; !d.applying[c.path] {
			staysFilled[path.Dir(c.path)] = true
		} else if c.New != nil && parent != nil && parent.makesFolder() {
			d.applying[parent.path] = true
		}
	}
	return d
}

// released reports whether a change may be applied, if it is chosen.
func (d *decision) released(c *change) bool {
	if c.bundle != nil {
		return !d.verdicts[c.bundle].blocked
	}
	return c.withheld == nil || d.chosen.names(c.path, c.withheld.top)
}

// judge applies a bundle once the path of every reason against it is named, which
// chooses all of it. One with no such reason is applied if all its changes are chosen.
func (d *decision) judge(b *bundle) (v verdict) {
	reasons := slices.Clone(b.reasons)
	for _, index := range slices.Sorted(maps.Keys(b.staged)) {
		waits := func(c *change) bool { return !d.released(c) }
		if i := slices.IndexFunc(b.staged[index], waits); i >= 0 {
			reasons = append(reasons, reason{index, "it stages " + d.short(b.staged[index][i].path) + ", which is held back"})
		}
	}
	named, isNamed := false, map[string]bool{}
	for _, r := range reasons {
		if _, known := isNamed[r.top]; !known {
			isNamed[r.top] = d.namesAllOf(b, r.top)
		}
		if isNamed[r.top] {
			named = true
		} else {
			v.blocked, v.reasons = true, append(v.reasons, r)
		}
	}
	included := func(c *change) bool { return d.chosen.includes(c.path) }
	missing := func(c *change) bool { return !included(c) }
	switch {
	case v.blocked:
		if len(b.changes)+len(b.tied) > len(d.beneath(v.reasons[0].top)) {
			v.reasons[0].why += "; the rest of " + b.what + " waits with it"
		}
	case !named && !slices.ContainsFunc(b.changes, included):
	case b.after != nil && len(b.after.changes) > 0 && !d.verdicts[b.after].applies:
		v.reasons = []reason{{b.top, "it needs " + b.after.what + ", which has not been applied"}}
	case !named && slices.ContainsFunc(b.changes, missing):
		v.reasons = []reason{{b.top, "its history lands whole or not at all, and only a part was named"}}
	case !named && !b.branched && slices.ContainsFunc(b.tied, missing): // a branch writes none of its files
		other := b.tied[slices.IndexFunc(b.tied, missing)]
		v.reasons = []reason{{b.top, "git changed files along with it, such as " + d.short(other.path) + ", and they must be named too"}}
	default:
		v.applies = true
	}
	return v
}

// namesAllOf reports whether the user named top, or each of a bundle's changes beneath it.
func (d *decision) namesAllOf(b *bundle, top string) bool {
	if len(d.chosen) == 0 || d.chosen[top] {
		return d.chosen[top]
	}
	found := false
	for _, c := range d.beneath(top) {
		// A new folder comes with what it holds.
		if c.bundle != b || c.makesFolder() && len(d.within[c.path]) > 0 {
			continue
		} else if !d.chosen.names(c.path, top) {
			return false
		}
		found = true
	}
	return found
}

func (d *decision) firstReason(c *change) string {
	if v := d.verdicts[c.bundle]; len(v.reasons) > 0 && !d.applying[c.path] {
		return d.short(v.reasons[0].top) + ": " + v.reasons[0].why
	}
	return d.withheld[c].why
}

// reasonsFor says why any of these changes are withheld though chosen, in a note for each path to name.
func (d *decision) reasonsFor(changes []*change) []Note {
	whys, bundles := map[string][]string{}, map[*bundle]bool{}
	add := func(r reason) {
		if !slices.Contains(whys[r.top], r.why) {
			whys[r.top] = append(whys[r.top], r.why)
		}
	}
	for _, c := range changes {
		if r, found := d.withheld[c]; found {
			add(r)
			bundles[c.tiedTo] = true
		} else if d.chosen.includes(c.path) {
			bundles[c.bundle] = true
		}
	}
	for _, b := range d.bundles {
		if bundles[b] {
			for _, r := range d.verdicts[b].reasons {
				add(r)
			}
		}
	}
	notes := []Note{}
	for _, top := range slices.Sorted(maps.Keys(whys)) {
		notes = append(notes, Note{Path: top, Why: strings.Join(whys[top], "; ")})
	}
	return notes
}

func (d *decision) warnings(applied []*change) (warnings []string) {
	limited := slices.DeleteFunc(slices.Clone(applied), func(c *change) bool { return c.askedMode == 0 })
	if len(limited) > 0 {
		c := limited[0]
		warnings = append(warnings, fmt.Sprintf("%s has mode %03o, not %03o, which would let others write to it%s", c.path, c.New.Mode, c.askedMode, likewise(len(limited)-1)))
	}
	for i := range d.manifest.Trees {
		tree := &d.manifest.Trees[i]
		if was := formerRoots(tree); len(was) > 0 && slices.ContainsFunc(applied, func(c *change) bool { return c.tree == tree }) {
			warnings = append(warnings, string(tree.Root)+" was moved from "+was[0]+", so later runs will not know that a program changed it, and will trust it as it is")
		}
	}
	for _, b := range d.bundles {
		if !d.verdicts[b].applies {
			continue
		}
		warnings = append(warnings, b.warnings...)
		for _, index := range slices.Sorted(maps.Keys(b.staged)) {
			if unapplied := slices.DeleteFunc(slices.Clone(b.staged[index]), func(c *change) bool { return d.applying[c.path] }); len(unapplied) > 0 && !b.branched {
				warnings = append(warnings, unapplied[0].path+" is staged, but has not been applied"+likewise(len(unapplied)-1))
			}
		}
	}
	return warnings
}

func likewise(more int) string {
	if more == 0 {
		return ""
	}
	return fmt.Sprintf(" (likewise %d more)", more)
}
