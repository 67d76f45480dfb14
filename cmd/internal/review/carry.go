package review

import (
	"fmt"
	"slices"

	"github.com/jail/jail/cmd/internal/review/gitdir"
	"github.com/jail/jail/rootfs/git"
)

// maxMergeBases bounds the trees that a branch is compared with. More than one takes a criss-cross merge.
const maxMergeBases = 4

// carryFiles leaves to a branch the changes that its last commit holds, since git merge refuses
// to overwrite an edited file. It returns how many. The merge will check out whatever
// else that commit changes too, so that must pass the rules for what is staged.
// gained are the commits that head leads to, and hostHead does not.
func (s *staging) carryFiles(gained []*gitdir.Commit, head, hostHead git.ID) (count int, err error) {
	after, err := s.filesAt(head)
	if err != nil {
		return 0, err
	}
	changed, err := s.changedByMerge(gained, after)
	if err != nil {
		return 0, err
	}
	hosts, err := s.filesAt(hostHead)
	if err != nil {
		return 0, err
	}
	var unshown []string
	for _, name := range sortedKeys(nil, changed) {
		c := s.changeAt(name)
		if c != nil {
			s.history.staged[s.top] = append(s.history.staged[s.top], c)
		}
		switch file := s.fileAt(name, c); {
		case s.isCommittedAs(file, after[name]):
			if c != nil && c.bundle == nil && c.repository == "" {
				c.carried = true
				count++
			}
		case slices.Equal(after[name], hosts[name]): // the merge leaves it alone
		case !s.mayDiffer(name, c, file, after[name], hosts[name]):
			unshown = append(unshown, name)
		case len(after[name]) == 0:
			s.warn(name, "the branch deletes it")
		default:
			s.warn(name, "the branch has it as %s, with mode %o, which is not what the working tree holds", after[name][0].ID.Short(), after[name][0].Mode)
		}
	}
	if len(unshown) > 0 {
		s.history.withhold(s.top, "it commits a change to "+s.displayPath(unshown[0])+" that the diff does not show"+likewise(len(unshown)-1))
	}
	s.carryFolders()
	return count, nil
}

// changedByMerge returns the paths at which a branch differs from a merge base. It cannot go by first
// parents, since a commit with an old tree and a recent second parent undoes all that lies between.
func (s *staging) changedByMerge(gained []*gitdir.Commit, after map[string][]git.Entry) (map[string]bool, error) {
	bases, err := gitdir.Bases(gained, s.inspection.commit)
	if err != nil {
		return nil, err
	} else if len(bases) > maxMergeBases {
		return nil, fmt.Errorf("it has more than %d merge bases", maxMergeBases)
	} else if len(bases) == 0 {
		bases = []git.ID{""}
	}
	changed := map[string]bool{}
	for _, base := range bases {
		before, err := s.filesAt(base)
		if err != nil {
			return nil, err
		}
		for _, name := range sortedKeys(before, after) {
			if !slices.Equal(before[name], after[name]) {
				changed[name] = true
			}
		}
	}
	return changed, nil
}

// filesAt lists the files of a commit, or none for "".
func (s *staging) filesAt(commit git.ID) (map[string][]git.Entry, error) {
	if commit == "" {
		return nil, nil
	}
	return s.flatten([]git.Entry{{Mode: git.ModeTree, ID: commit}})
}

func (s *staging) isCommittedAs(file *side, is []git.Entry) bool {
	if file == nil || len(is) == 0 {
		return file == nil && len(is) == 0
	}
	return len(is) == 1 && file.gitMode() == is[0].Mode && s.isStagedAs(file, is[0])
}

// mayDiffer reports whether ordinary work explains why a branch does not have a path as the working tree will.
func (s *staging) mayDiffer(name string, c *change, file *side, is, hosts []git.Entry) bool {
	switch {
	case s.isRunUnasked(name), len(is) > 1:
		return false
	case len(is) == 1 && is[0].Mode == git.ModeSubmodule:
		return len(hosts) == 1 && hosts[0].Mode == git.ModeSubmodule || file == nil && s.hasRepository(name)
	case file == nil, len(is) == 1 && is[0].Mode == git.ModeSymlink:
		return false
	}
	holds := func(entries []git.Entry) bool { return len(entries) == 1 && s.isStagedAs(file, entries[0]) }
	// Either only the mode differs, or an edit followed the commit, and git merge will refuse to overwrite it.
	return holds(is) || c != nil && !holds(hosts)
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
