package mounts

import (
	"cmp"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/treerecord"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/git"
)

// A repository is git's folder for one working tree, and the folder that it
// has in common with the others. Both are resolved, and usually the same.
type repository struct {
	own, common string
	// pointers are the paths that lead to them, as a .git file or commondir spells them.
	pointers []string
}

// findRepository follows a .git, or takes a git folder as it is. It returns nil if that leads to none.
func findRepository(host *hostfs.Inspector, name string) *repository {
	r := new(repository)
	follow := func(base, text string) string {
		if text == "" {
			return ""
		} else if !path.IsAbs(text) {
			text = base + "/" + text
		}
		// A planted pointer must not make any folder's config or hooks read-only.
		if source, found := host.Resolve(text); found && source.IsDir() && isGitFolder(host, source.Path) {
			r.pointers = append(r.pointers, text)
			return source.Path
		}
		return ""
	}
	if kind := host.KindOf(name); kind == unix.S_IFDIR {
		r.own = name
	} else if kind != 0 {
		pointer, _ := host.Read(name, unix.PathMax)
		r.own = follow(path.Dir(name), cmp.Or(git.ParseDotGit(pointer), name))
	}
	if r.own == "" {
		return nil
	}
	pointer, _ := host.Read(r.own+"/commondir", unix.PathMax)
	r.common = cmp.Or(follow(r.own, git.ParsePointer(pointer)), r.own)
	return r
}

// isGitFolder does not go by HEAD alone, which a program could remove to have the next run leave the hooks writable.
func isGitFolder(host *hostfs.Inspector, dir string) bool {
	has := func(name string) bool { return host.KindOf(dir+"/"+name) != 0 }
	return has("HEAD") || has("commondir") || has("config") && has("hooks")
}

// guardRepositories keeps the program from making the host's git run anything,
// and from reading its logins.
func (g *treeGuard) guardRepositories() {
	folders, pointers := g.gitFolders()
	for _, pointer := range pointers {
		g.guardNames(path.Dir(pointer), ".git")
	}
	for _, folder := range folders {
		g.guardNames(folder, git.Controls...)
	}
	for _, name := range slices.Concat(folders, pointers) {
		g.learn(g.top, treerecord.GitFolder, name, "")
	}
	if !g.Request.AllowSecrets && g.Gives(g.top) {
		g.filterLogins(folders)
	}
}

// gitFolders lists the tree's git folders, and each .git that is a file or symlink.
// The top's own and those that earlier runs guarded come first, and count against no bound.
func (g *treeGuard) gitFolders() (folders, pointers []string) {
	// maxGitFolders bounds the repositories, submodules and worktrees that are guarded in one tree.
	const maxGitFolders = 128
	var nested []string
	var seen hostfs.Set
	shows := func(name string) bool {
		return !g.hiddenByName(name) && (rootfs.Within(name, g.top) || g.Gives(name))
	}
	isNew := func(name string) bool {
		defer seen.Add(name)
		return !seen[name] && shows(name)
	}
	add := func(name string) {
		if !shows(name) {
			return
		}
		if kind := g.Host.KindOf(name); kind != 0 && kind != unix.S_IFDIR && isNew(name) {
			pointers = append(pointers, name)
		}
		if r := findRepository(&g.Host, name); r != nil {
			for _, pointer := range r.pointers {
				g.pinSymlinks(pointer)
			}
			for _, folder := range []string{r.own, r.common} {
				if isNew(folder) {
					folders, nested = append(folders, folder), append(nested, folder+"/modules", folder+"/worktrees")
				}
			}
		}
	}
	add(path.Join(g.top, ".git"))
	for _, fact := range g.known {
		if name := string(fact.Path); fact.Kind == treerecord.GitFolder && hostfs.ResolveExisting(path.Dir(name)) == path.Dir(name) {
			add(name)
		}
	}
	for found, looked := g.repositories, 0; len(found)+len(nested) > 0; {
		var name string
		isInner := len(nested) > 0
		if isInner {
			name, nested = nested[0], nested[1:]
		} else {
			name, found = found[0], found[1:]
		}
		if seen[name] || g.hiddenByName(name) || isInner && g.Host.KindOf(name) != unix.S_IFDIR {
			continue
		}
		whole := true
		looked++
		if len(folders) >= maxGitFolders || looked > 4*maxGitFolders {
			whole, found, nested = false, nil, nil
		} else if base := path.Base(name); isInner && (base == "modules" || base == "worktrees" || !isGitFolder(&g.Host, name)) {
			var entries []hostfs.Entry
			entries, whole = g.Host.List(name) // a submodule's name may have slashes in it
			for _, entry := range entries {
				nested = append(nested, path.Join(name, entry.Name))
			}
			if isGitFolder(&g.Host, name) {
				add(name)
			}
		} else {
			add(name)
		}
		if !whole {
			g.Plan.Unconfine(g.top + " has so many repositories, submodules and worktrees that some have their logins shown and, under --rw, their hooks and config open to change")
		}
	}
	return folders, pointers
}

// guardNames makes names in a resolved host folder read-only. Nothing can be
// mounted on a name that is absent, so that is checked after the run.
func (g *treeGuard) guardNames(dir string, names ...string) {
	// Each name counts by itself: a planted symlink can have one of them guarded before the rest.
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return g.gitControls[path.Join(dir, name)] })
	for _, name := range names {
		g.gitControls.Add(path.Join(dir, name))
	}
	if !g.WritesToHost() {
		return
	}
	g.pinAncestors(dir)
	links := map[string]string{} // empty for a name that is absent
	for _, name := range names {
		hostPath := path.Join(dir, name)
		source, found := g.followSymlinks(g.top, hostPath)
		if source.Path != hostPath {
			links[name], _ = os.Readlink(hostPath)
		}
		if links[name] != "" {
			g.guardSymlink(hostPath)
		}
		if !found || name == ".git" && source.IsDir() {
			continue
		}
		for _, place := range g.shownWithin(source.Path) {
			if g.Plan.Setup.Bare && g.writesThrough(place) {
				g.Plan.Unconfine("git's hooks and configuration in a writable share can be changed")
			} else {
				g.pinReadOnly(place)
			}
		}
	}
	if len(links) > 0 && slices.ContainsFunc(g.ShownAt(dir), g.writesThrough) {
		g.guard.watched = append(g.guard.watched, &watchedFolder{dir: dir, links: links})
	}
}

// guardSymlink keeps the program from redirecting one of git's symlinks, wherever it leads, or supplying its missing target.
func (g *treeGuard) guardSymlink(link string) {
	missing := g.pinSymlinks(link)
	parent := path.Dir(missing)
	if missing == "" || !rootfs.Within(parent, g.top) && !g.Gives(parent) {
		return
	}
	holdsOnlyTarget := func(top string) bool { return rootfs.Within(missing, top) && !rootfs.Within(link, top) }
	if slices.ContainsFunc(g.changeablePaths(), holdsOnlyTarget) {
		g.refuseIfPlanted(link, missing)
	}
	g.guardNames(parent, path.Base(missing))
}
