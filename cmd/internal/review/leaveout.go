package review

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/rootfs/git"
	"github.com/jail/jail/rootfs/workspace"
)

// LeaveOut makes Diff and Apply pass over the changes that match a pattern of exclude
// and, with gitignore, those that git ignored when the run began. They stay kept.
func (k *Kept) LeaveOut(gitignore bool, exclude []string) error {
	if !gitignore && len(exclude) == 0 {
		return nil
	} else if _, err := git.ParseExcludes(exclude, ""); err != nil {
		return err
	}
	excluded := map[*workspace.Changes]*git.Patterns{}
	for i := range k.manifest.Trees {
		tree := &k.manifest.Trees[i]
		if gitignore && !tree.KnowsIgnored {
			return fmt.Errorf("--gitignore: run %s has no record of what git ignored in %s, as when an earlier release kept it or git's index was damaged; use --exclude", k.ID, tree.Root)
		}
		var err error
		if excluded[tree], err = git.ParseExcludes(exclude, string(tree.Root)); err != nil {
			return err
		}
	}
	matches := func(c *change, name string, isFolder bool) bool {
		if gitignore && c.Ignored != "" && (c.Ignored == workspace.Text(name) || strings.HasPrefix(name+"/", string(c.Ignored))) {
			return true
		} else if c.tree.Git {
			name = ".git/" + name
		}
		return excluded[c.tree].Match(name, isFolder)
	}
	leftOut := k.withFolders(func(c *change) bool {
		return c.Everywhere(func(isFolder bool) bool { return matches(c, string(c.Path), isFolder) })
	})
	k.unapplied = slices.DeleteFunc(k.unapplied, func(c *change) bool {
		if leftOut[c] {
			k.leavesSome = true
			k.leftOut.Add(string(c.Path), c.Change, func(folder string) bool { return matches(c, folder, true) })
		}
		return leftOut[c]
	})
	return nil
}

// withFolders returns the changes that pick chooses, so amended that the others can be applied
// without them, and leave no folder that was made only to hold them.
func (k *Kept) withFolders(pick func(*change) bool) map[*change]bool {
	picked, holdsPicked, holdsOther := map[*change]bool{}, map[string]bool{}, map[string]bool{}
	for _, c := range slices.Backward(k.unapplied) {
		switch {
		case c.makesFolder() && holdsOther[c.path]:
		case c.makesFolder() && c.Old == nil, c.removesFolder() && c.New == nil:
			picked[c] = holdsPicked[c.path] || pick(c)
		default:
			picked[c] = pick(c)
		}
		if picked[c] {
			holdsPicked[path.Dir(c.path)] = true
		} else {
			holdsOther[path.Dir(c.path)] = true
		}
	}
	// A folder must be emptied to make way for a file.
	inTheWay := map[string]bool{}
	for _, c := range k.unapplied {
		if inTheWay[path.Dir(c.path)] || !picked[c] && c.removesFolder() && c.New != nil {
			inTheWay[c.path], picked[c] = true, false
		}
	}
	return picked
}

// leftOutNotes say what the run left out, and what [Kept.LeaveOut] does.
func (k *Kept) leftOutNotes() (notes []string) {
	for _, tree := range k.manifest.Trees {
		if tree.LeftOut != nil {
			notes = append(notes, fmt.Sprintf("%s: the run's --gitignore or --exclude left out %s", tree.Root, formatLeftOut(tree.LeftOut)))
		}
	}
	if k.leftOut.Count > 0 {
		notes = append(notes, "left out, and still kept until jailctl discard "+k.ID+": "+formatLeftOut(&k.leftOut))
	}
	return notes
}

func formatLeftOut(left *workspace.LeftOut) string {
	var places []string
	for _, place := range left.Paths {
		places = append(places, string(place))
	}
	if left.More {
		places = append(places, "and others")
	}
	return fmt.Sprintf("%s (%s)", Counted(left.Count, "changed file"), strings.Join(places, ", "))
}

// Counted puts a number before a noun, which gets an s unless there is one.
func Counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// ignoredFolder returns the outermost folder that git ignored around a change, or "".
func (c *change) ignoredFolder() string {
	if !strings.HasSuffix(string(c.Ignored), "/") {
		return ""
	}
	return path.Join(string(c.tree.Root), string(c.Ignored))
}
