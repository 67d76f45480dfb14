package review

import (
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/cmd/internal/review/gitdir"
	"github.com/jail/jail/rootfs/git"
	"github.com/jail/jail/rootfs/workspace"
)

// findRepositories notes the outermost git folder that each change lies in or is.
func (p *plan) findRepositories() {
	// A bare repository counts only if the host had it. A new one is withheld by completesRepository.
	findBare := outermost(func(folder, _ string) string {
		lacks := func(name string) bool { return !p.existed(folder + "/" + name) }
		isNew := p.at[folder] != nil && p.at[folder].makesFolder()
		if isNew || slices.ContainsFunc([]string{"HEAD", "objects", "refs", "config"}, lacks) {
			return ""
		}
		return folder
	})
	for _, c := range p.changes {
		root := string(c.tree.Root)
		if c.tree.Git {
			c.repository = root
			continue
		}
		c.repository = findBare(c.folder(), root)
		end := 0
		for name := range strings.SplitSeq(c.path[1:], "/") {
			end += 1 + len(name)
			if strings.EqualFold(name, ".git") && (c.repository == "" || end < len(c.repository)) {
				c.repository = c.path[:end]
			}
		}
	}
}

// A repository is an outermost git folder, with those of its worktrees and submodules.
type repository struct {
	*plan
	// history is all that records what git has done. Settings are no part of it.
	history *bundle
	// dirs are the git folders whose history changes.
	dirs []*gitFolder
	// whole has the git folders that come or go, by their paths.
	whole map[string]*bundle
}

// A gitFolder has a HEAD and an index. That of a linked worktree uses the objects and most refs of common.
type gitFolder struct {
	path, common string
	changes      []*change
	// stopped has a path to name for each command that has stopped midway.
	stopped []reason
	// rewroteFiles says that git changed the working tree, as a checkout, merge or stash does.
	rewroteFiles bool
}

func (p *plan) bundleRepositories() {
	var repositories []*repository
	byPath := map[string]*repository{}
	for _, c := range p.changes {
		if c.repository == "" {
			continue
		}
		r := byPath[c.repository]
		if r == nil {
			r = &repository{plan: p, history: p.newBundle(c.repository, "the history in "+p.short(c.repository)), whole: map[string]*bundle{}}
			repositories, byPath[c.repository] = append(repositories, r), r
		}
		r.place(c)
	}
	for _, r := range repositories {
		r.inspect()
	}
}

// place puts a change in the history, in a git folder that comes or goes whole, or on its own.
func (r *repository) place(c *change) {
	top := r.history.top
	dir := gitFolder{path: top, common: top}
	if r.removesAny(top, "", "/HEAD", "/objects", "/refs") {
		r.placeWhole(c, top, "it would remove the repository")
		return
	} else if c.path == top && !c.New.Is(workspace.Folder) {
		c.withheld = &reason{top, "it would point git at another repository"}
		return
	}
	names := strings.Split(c.path[len(top):], "/")[1:]
	for len(names) > 1 && (names[0] == "worktrees" || names[0] == "modules") {
		// A submodule's name may hold slashes. One that the host has comes first, so that no new HEAD can claim its files.
		depth := innerFolder(dir.path, names, r.existed)
		if depth == 0 {
			depth = innerFolder(dir.path, names, func(head string) bool { return r.at[head] != nil })
			if depth > 0 {
				r.placeWhole(c, path.Join(dir.path, path.Join(names[:depth]...)), "it is the git folder of a new worktree or submodule, and may steer what git runs").after = r.history
				return
			}
			break
		}
		dir.path = path.Join(dir.path, path.Join(names[:depth]...))
		if names[0] == "modules" {
			dir.common = dir.path
		}
		if r.removesAny(dir.path, "", "/HEAD", "/objects") {
			r.placeWhole(c, dir.path, "it would remove the git folder of a worktree or submodule")
			return
		}
		names = names[depth:]
	}
	if c.withheld == nil && !isHistory(names, c) {
		// The path to name is the file's own, so that naming objects/ does not also apply objects/info/alternates.
		if !slices.Contains([]string{"objects", "info", "modules", "worktrees"}, names[0]) {
			names = names[:1]
		}
		c.withheld = &reason{path.Join(dir.path, path.Join(names...)), "it is not history, and may steer what git runs"}
		return
	}
	why := whyUnexpected(names, c)
	if len(names) > 0 && names[0] == "reftable" && r.existed(dir.path+"/HEAD") && !r.existed(dir.path+"/reftable") {
		why = "the repository keeps its refs in files"
	}
	c.unexpected = why != ""
	switch {
	case c.withheld != nil:
	case c.unexpected:
		c.withheld = &reason{c.path, why}
	case c.New.Is(workspace.Folder) && c.New.Mode&0o700 != 0o700, c.New.Is(workspace.File) && c.New.Mode&0o400 == 0:
		c.withheld = &reason{c.path, "its mode would keep git from using it"}
	}
	r.history.add(c)
	i := slices.IndexFunc(r.dirs, func(known *gitFolder) bool { return known.path == dir.path })
	if i < 0 {
		i, r.dirs = len(r.dirs), append(r.dirs, &dir)
	}
	r.dirs[i].changes = append(r.dirs[i].changes, c)
}

// innerFolder counts the names that lead from dir to the first folder with a HEAD, or gives 0.
func innerFolder(dir string, names []string, has func(head string) bool) int {
	dir = path.Join(dir, names[0])
	for i, name := range names[1:] {
		dir = path.Join(dir, name)
		if has(dir + "/HEAD") {
			return i + 2
		}
	}
	return 0
}

// removesAny reports whether any of these paths in a git folder is deleted, or changes its type.
func (r *repository) removesAny(dir string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool {
		c := r.at[dir+part]
		return c != nil && c.Old != nil && !c.New.Is(c.Old.Type)
	})
}

func (r *repository) placeWhole(c *change, dir, why string) *bundle {
	if r.whole[dir] == nil {
		r.whole[dir] = r.newBundle(dir, r.short(dir))
		r.whole[dir].withhold(dir, why)
	}
	r.whole[dir].add(c)
	return r.whole[dir]
}

// gitNotes are the files in which git records a commit, fetch or merge.
var gitNotes = []string{
	"ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "REBASE_HEAD", "COMMIT_EDITMSG", "TAG_EDITMSG", "MERGE_MSG", "MERGE_MODE", "MERGE_RR", "SQUASH_MSG",
	"info/refs", "objects/info/packs",
}

// operations has the names in a git folder that say that a command has stopped midway.
var operations = map[string]string{
	"rebase-merge": "rebase", "rebase-apply": "rebase or am", "sequencer": "cherry-pick or revert",
	"MERGE_HEAD": "merge", "MERGE_AUTOSTASH": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert",
}

func operationOf(name string) string {
	switch {
	case strings.HasPrefix(name, "BISECT_"):
		return "bisect"
	case strings.HasPrefix(name, "NOTES_MERGE_"):
		return "merge of notes"
	}
	return operations[name]
}

// isHistory goes by an allow-list, since many files in a git folder redirect its hooks and config.
func isHistory(names []string, c *change) bool {
	if len(names) == 0 || slices.Contains(gitNotes, path.Join(names...)) || operationOf(names[0]) != "" || leftoverFile().MatchString(path.Join(names...)) {
		return true
	}
	onlyFolder := (c.Old == nil || c.Old.Is(workspace.Folder)) && (c.New == nil || c.New.Is(workspace.Folder))
	switch names[0] {
	case "objects":
		return len(names) < 3 || !strings.EqualFold(names[1], "info") || strings.HasPrefix(names[2], "commit-graph")
	case "info":
		return len(names) == 1 && onlyFolder
	case "worktrees", "modules":
		return onlyFolder
	case "refs", "logs", "reftable", "HEAD", "index", "packed-refs", "shallow":
		return true
	}
	return strings.HasPrefix(names[0], git.SharedPrefix)
}

// The paths that git itself makes in the history of a git folder.
var (
	historyFolder = lazyRegexp(`(?s)^(|info|reftable|objects(/([0-9a-f]{2}|pack|info|info/commit-graphs))?|(refs|logs|worktrees|modules)(/.*)?)$`)
	historyFile   = lazyRegexp(`^(HEAD|index|packed-refs|shallow|logs/HEAD|sharedindex\.[0-9a-f]+|reftable/(tables\.list|[^/]+\.(ref|log))|objects/pack/[^/]+\.(pack|idx|keep|promisor|mtimes))$`)
	looseObject   = lazyRegexp(`^objects/([0-9a-f]{2})/([0-9a-f]{38}|[0-9a-f]{62})$`)
	// A cache is believed without a check, so a forged one changes what git shows. Git does without it.
	cacheFile = lazyRegexp(`^objects/(info/commit-graph(s/[^/]+)?|pack/(multi-pack-index[^/]*|[^/]+\.(bitmap|rev)))$`)
	// Git leaves these when it is killed, as the maintenance that a commit starts in the background is when the run ends.
	leftoverFile = lazyRegexp(`^(([^/]+|(objects|refs|logs|reftable)/.+)\.lock|gc\.pid|packed-refs\.new|objects/.*\btmp[_-][^/]*|reftable/[^/]+\.temp\.[^/]+)$`)
)

// whyUnexpected says why a change to the history is not one that git would make.
func whyUnexpected(names []string, c *change) (why string) {
	name := path.Join(names...)
	switch ref := strings.TrimPrefix(name, "logs/"); {
	case c.New == nil:
	case c.New.Is(workspace.Link):
		return "git makes no links there"
	case len(names) > 0 && operationOf(names[0]) != "":
	case c.New.Is(workspace.Folder):
		if !historyFolder().MatchString(name) {
			return "git makes no such folder"
		}
	case cacheFile().MatchString(name), leftoverFile().MatchString(name), slices.Contains(gitNotes, name), strings.HasPrefix(ref, "refs/") && gitdir.ValidRefName(ref):
	case !historyFile().MatchString(name) && !looseObject().MatchString(name):
		return "git leaves no such file"
	case c.Old.Is(workspace.File) && c.Old.SHA256 != c.New.SHA256 && isImmutable(name):
		return "it is named by its content, so git never rewrites it"
	}
	return ""
}

func isImmutable(name string) bool {
	return looseObject().MatchString(name) || strings.HasPrefix(name, git.SharedPrefix) || path.Ext(name) == ".pack" || path.Ext(name) == ".idx"
}
