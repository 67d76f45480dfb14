package review

import (
	"cmp"
	"slices"

	"github.com/jail/jail/rootfs/git"
)

// carryFiles leaves to a branch the changes that its last commit holds, since git merge refuses
// to overwrite an edited file. It returns how many. The merge will check out whatever
// else that commit changes too, so that must pass the rules for what is staged.
func (s *staging) carryFiles() (count int) {
	before, beforeErr := s.commit(0)
	after, afterErr := s.commit(1)
	if err := cmp.Or(beforeErr, afterErr); err != nil {
		s.history.withhold(s.top, s.unchecked(err))
		return 0
	}
	var unshown []string
	for _, name := range sortedKeys(before, after) {
		if slices.Equal(before[name], after[name]) {
			continue
		}
		c := s.changeAt(name)
		file := s.fileAt(name, c)
		if c != nil {
			s.history.staged[s.top] = append(s.history.staged[s.top], c)
		}
		committed := file == nil
		if is := after[name]; len(is) > 0 {
			committed = file != nil && s.isStagedAs(file, is[0]) && file.gitMode() == is[0].Mode
			// An edit after the commit is ordinary, and so is one of the host's to a file that it has in its own history.
			ordinary := is[0].Mode == git.ModeSubmodule || is[0].Mode != git.ModeSymlink && (c != nil || !s.fresh[is[0].ID])
			if !committed && (!ordinary || s.isRunUnasked(name)) {
				unshown = append(unshown, name)
			}
		}
		if c != nil && committed && c.bundle == nil && c.repository == "" {
			c.carried = true
			count++
		}
	}
	if len(unshown) > 0 {
		s.history.withhold(s.top, "it commits "+s.displayPath(unshown[0])+" with content that the diff does not show"+likewise(len(unshown)-1))
	}
	s.carryFolders()
	return count
}

// carryFolders leaves to the branch the folders that come or go with its files, and ties all of them to the history.
func (s *staging) carryFolders() {
	changes := s.beneath(s.worktree)
	isCarried, stays := func(c *change) bool { return c.carried }, func(c *change) bool { return !c.carried }
	for _, c := range slices.Backward(changes) {
		switch inner := s.within[c.path]; {
		case c.bundle != nil || c.repository != "":
		case c.makesFolder():
			c.carried = len(inner) > 0 && !slices.ContainsFunc(inner, stays) && (c.Old == nil || c.carried)
		case c.removesFolder() && c.New == nil:
			c.carried = slices.ContainsFunc(inner, isCarried)
		case c.removesFolder() && !c.carried:
			for _, inTheWay := range s.beneath(c.path) {
				inTheWay.carried = false
			}
		}
	}
	for _, c := range changes {
		if c.carried && (c.tiedTo == nil || !c.tiedTo.branched) {
			c.tiedTo, s.history.tied = s.history, append(s.history.tied, c)
		}
	}
}
