package workspace

import (
	"errors"
	"maps"
	"strings"
)

// Without returns a view of the run whose comparison does not enter some host paths.
func (r *Run) Without(names map[string]bool) *Run {
	view := *r
	view.Trees = nil
	for _, tree := range r.Trees {
		narrowed := *tree
		narrowed.Skip = map[string]bool{}
		maps.Copy(narrowed.Skip, tree.Skip)
		for name := range names {
			if inner, within := strings.CutPrefix(name, tree.Source+"/"); within {
				narrowed.Skip[inner] = true
			}
		}
		if !names[tree.Source] {
			view.Trees = append(view.Trees, &narrowed)
		}
	}
	return &view
}

// Survey is like [Run.Compare] with no keeper, but sets each change's Ignored. It reads no new file.
func (r *Run) Survey(each func(root string, change Change)) (skipped []string, err error) {
	for _, tree := range r.Trees {
		c := &comparison{Tree: tree, began: r.Began.UnixNano()}
		c.each = func(root string, change Change) {
			if c.marks == nil && !c.knowsIgnored() && c.count == 1 {
				c.marks = newIgnoreRules(root, r.ExcludesFile, c.originalText)
			}
			change.Ignored = c.mark(change)
			each(root, change)
		}
		if err = errors.Join(err, c.run()); c.incomplete {
			skipped = append(skipped, c.omitted.list()...)
		}
	}
	return skipped, err
}
