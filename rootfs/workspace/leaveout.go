package workspace

import (
	"cmp"
	"path"

	"github.com/jail/jail/rootfs/git"
)

// LeaveOut makes comparisons pass over the paths that match a pattern of exclude and,
// with gitignore, those that git ignores on the host now. Call it before the program starts.
func (r *Run) LeaveOut(gitignore bool, exclude []string) (warnings []string, err error) {
	for _, t := range r.Trees {
		t.exclude = exclude
		if !gitignore || t.Git || t.isOneFile() {
			continue
		}
		t.ignore = newIgnoreRules(t.Source, r.ExcludesFile, func(string) (string, bool) { return "", false })
		if err := t.ignore.freeze(t.Skip); err != nil {
			return nil, err
		} else if t.ignore.topIgnored {
			warnings = append(warnings, "git ignores all of "+t.Source+", so --gitignore goes only by the .gitignore files inside it")
		}
	}
	return warnings, nil
}

func newIgnoreRules(root string, excludesFile func(gitDir, commonDir string) string, original func(string) (string, bool)) *ignoreRules {
	return &ignoreRules{
		Root: Text(root), Repositories: map[Text]*repositoryRules{}, folders: map[string]folderRules{},
		excludesFile: excludesFile, original: original,
	}
}

// readRules readies what a comparison leaves out. If that is not what git ignores, kept changes are marked with it instead.
func (c *comparison) readRules() (err error) {
	if c.ignore == nil && c.keeper != nil && c.excludesFile != nil && !c.Git && !c.isOneFile() {
		c.marks = newIgnoreRules(c.folder, c.excludesFile, c.originalText)
	}
	if len(c.exclude) > 0 {
		c.excluded, err = git.ParseExcludes(c.exclude, c.Source)
	}
	return err
}

func (c *comparison) knowsIgnored() bool {
	return c.ignore != nil || c.Git || c.isOneFile() || c.marks != nil && c.marks.failure == nil
}

// mark returns a change's [Change.Ignored].
func (c *comparison) mark(change Change) Text {
	if c.marks == nil {
		return ""
	}
	var as string
	if !change.Everywhere(func(isFolder bool) bool {
		as = c.marks.ignoredAs(string(change.Path), isFolder)
		return as != ""
	}) {
		return ""
	}
	return Text(as)
}

// Everywhere reports whether a test holds for the path both as it was and as it is,
// since a pattern such as build/ matches a folder and not a file in its place.
func (c Change) Everywhere(holds func(isFolder bool) bool) bool {
	return (c.Old == nil || holds(c.Old.Is(Folder))) && (c.New == nil || holds(c.New.Is(Folder)))
}

func (c *comparison) matches(name string, isFolder bool) bool {
	if c.Git {
		name = join(".git", name)
	}
	return c.excluded != nil && c.excluded.Match(name, isFolder) || c.ignore != nil && c.ignore.ignoredAs(name, isFolder) != ""
}

// leavesOut reports whether a change is to be passed over.
func (c *comparison) leavesOut(change Change) bool {
	name := string(change.Path)
	switch {
	case c.excluded == nil && c.ignore == nil, c.beneathReplaced:
		return false
	case change.Everywhere(func(isFolder bool) bool { return c.matches(name, isFolder) }):
		return true
	}
	// What is left out stays on the host, and so must its folder.
	return change.Old.Is(Folder) && change.New == nil && c.holdsMatch(name)
}

// holdsMatch reports whether anything that a folder had is left out.
func (c *comparison) holdsMatch(folder string) bool {
	names, _ := c.oldNames(folder) // the comparison meets the same failure, and reports it
	for _, name := range names {
		name = join(folder, name)
		isFolder := c.copied[Text(name)].Is(Folder)
		if c.copied == nil {
			if e, err := beneath(c.host.fd, name); err == nil {
				isFolder = e.kind() == Folder
				e.close()
			}
		}
		if c.matches(name, isFolder) || isFolder && !tooDeep(name) && c.holdsMatch(name) {
			return true
		}
	}
	return false
}

// maxLeftOutPaths keeps a report of what was left out short.
const maxLeftOutPaths = 5

// LeftOut counts the files and symlinks whose changes were left out, and has the first few places where they lie.
type LeftOut struct {
	Count int    `json:"count"`
	Paths []Text `json:"paths"`
	// More says that there are other places too.
	More bool `json:"more,omitempty"`
}

// Add counts a change. matches says which folders are left out whole, so that the outermost can stand for what it holds.
func (l *LeftOut) Add(name string, change Change, matches func(folder string) bool) {
	if cmp.Or(change.New, change.Old).Is(Folder) {
		return
	}
	l.Count++
	if l.More {
		return
	}
	place := Text(name)
	for folder := path.Dir(name); len(folder) > 0 && folder != "." && folder != "/"; folder = path.Dir(folder) {
		if matches(folder) {
			place = Text(folder + "/")
		}
	}
	switch last := len(l.Paths) - 1; {
	case last >= 0 && l.Paths[last] == place:
	case len(l.Paths) < maxLeftOutPaths:
		l.Paths = append(l.Paths, place)
	default:
		l.More = true
	}
}
