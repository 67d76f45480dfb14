package nsjail

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/treerecord"
	"github.com/jail/jail/rootfs"
)

// gitControls are the names in a git folder that decide what the host's git will execute.
var gitControls = []string{"hooks", "config", "config.worktree", "commondir"}

// maxGitFolders bounds the repositories, submodules and worktrees that are guarded in one tree.
const maxGitFolders = 128

// A repository is git's folder for one working tree, and the folder that it
// has in common with the others. Both are resolved, and usually the same.
type repository struct{ own, common string }

// findRepository follows a .git, or takes a git folder as it is. It returns nil if that leads to none.
func (i *inspector) findRepository(name string) *repository {
	follow := func(base, text string) string {
		if text = strings.TrimSpace(text); text == "" || strings.Contains(text, "\x00") {
			return ""
		} else if !path.IsAbs(text) {
			text = base + "/" + text
		}
		// A planted pointer must not make any folder's config or hooks read-only.
		if source, found := i.resolve(text); found && source.IsDir() && i.isGitFolder(source.Path) {
			return source.Path
		}
		return ""
	}
	var r repository
	switch i.kindOf(name) {
	case 0:
		return nil
	case unix.S_IFDIR:
		r.own = name
	default:
		pointer, _ := i.read(name, unix.PathMax)
		if target, isPointer := strings.CutPrefix(pointer, "gitdir:"); isPointer {
			r.own = follow(path.Dir(name), target)
		} else {
			r.own = follow("", name)
		}
	}
	if r.own == "" {
		return nil
	}
	pointer, _ := i.read(r.own+"/commondir", unix.PathMax)
	r.common = cmp.Or(follow(r.own, pointer), r.own)
	return &r
}

// isGitFolder does not go by HEAD alone, which a program can remove and later put back.
func (i *inspector) isGitFolder(dir string) bool {
	has := func(name string) bool { return i.kindOf(dir+"/"+name) != 0 }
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
		g.guardNames(folder, gitControls...)
	}
	for _, name := range slices.Concat(folders, pointers) {
		g.learn(g.top, treerecord.NewFact(treerecord.GitFolder, name, ""))
	}
	if !g.policy.AllowSecrets && g.gives(g.top) {
		g.filterLogins(folders)
	}
}

// gitFolders lists the tree's git folders, and each .git that is a file or symlink.
// The top's own and those that earlier runs guarded come first, and count against no bound.
func (g *treeGuard) gitFolders() (folders, pointers []string) {
	var nested []string
	seen := map[string]bool{}
	shows := func(name string) bool {
		return !g.guards.isCovered(name) && (rootfs.Within(name, g.top) || g.gives(name))
	}
	isNew := func(name string) bool {
		defer addTo(&seen, name)
		return !seen[name] && shows(name)
	}
	add := func(name string) {
		if !shows(name) {
			return
		}
		if kind := g.guards.kindOf(name); kind != 0 && kind != unix.S_IFDIR && isNew(name) {
			pointers = append(pointers, name)
		}
		if r := g.guards.findRepository(name); r != nil {
			for _, folder := range []string{r.own, r.common} {
				if isNew(folder) {
					folders, nested = append(folders, folder), append(nested, folder+"/modules", folder+"/worktrees")
				}
			}
		}
	}
	add(path.Join(g.top, ".git"))
	for _, fact := range g.known {
		if name := string(fact.Path); fact.Kind == treerecord.GitFolder && resolveLoosely(path.Dir(name)) == path.Dir(name) {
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
		if seen[name] || g.guards.isCovered(name) || isInner && g.guards.kindOf(name) != unix.S_IFDIR {
			continue
		}
		whole := true
		if looked++; len(folders) >= maxGitFolders || looked > 4*maxGitFolders {
			whole, found, nested = false, nil, nil
		} else if base := path.Base(name); isInner && (base == "modules" || base == "worktrees" || !g.guards.isGitFolder(name)) {
			var entries []listed
			entries, whole = g.guards.list(name) // a submodule's name may have slashes in it
			for _, entry := range entries {
				nested = append(nested, path.Join(name, entry.name))
			}
			if g.guards.isGitFolder(name) {
				add(name)
			}
		} else {
			add(name)
		}
		if !whole {
			g.unconfine(g.top + " has so many repositories, submodules and worktrees that some have their logins shown and, under --rw, their hooks and config open to change")
		}
	}
	return folders, pointers
}

// guardNames makes names in a resolved host folder read-only. Nothing can be
// mounted on a name that is absent, so that is checked after the run.
func (g *treeGuard) guardNames(dir string, names ...string) {
	if g.guards.gitControls[path.Join(dir, names[0])] {
		return
	}
	for _, name := range names {
		addTo(&g.guards.gitControls, path.Join(dir, name))
	}
	if !g.writesToHost() {
		return
	}
	g.holdInPlace(dir)
	links := map[string]string{} // empty for a name that is absent
	for _, name := range names {
		hostPath := path.Join(dir, name)
		source, found := g.followLinks(g.top, hostPath)
		if source.Path != hostPath {
			links[name], _ = os.Readlink(hostPath)
		}
		if source.Path == "" && links[name] != "" {
			g.guardDanglingLink(hostPath)
		}
		if !found || name == ".git" && source.IsDir() {
			continue
		}
		for _, place := range g.shownWithin(source.Path) {
			if g.setup.Bare && g.writesThrough(place) {
				g.unconfine("git's hooks and configuration in a writable share can be changed")
			} else {
				g.pin(place)
			}
		}
	}
	if len(links) > 0 && slices.ContainsFunc(g.shownAt(dir), g.writesThrough) {
		g.onPrepare = append(g.onPrepare, func(r *run) error { return r.watchForPlanting(dir, links) })
	}
}

// guardDanglingLink keeps the program from supplying what a symlink leads to.
func (g *treeGuard) guardDanglingLink(name string) {
	g.holdLinks(g.top, name)
	for _, link := range rootfs.LinksTo(name) {
		if name = link.Text; !path.IsAbs(name) {
			name = path.Dir(link.Path) + "/" + name
		}
	}
	missing := resolveLoosely(name)
	for rootfs.Within(missing, g.top) && g.guards.kindOf(path.Dir(missing)) == 0 {
		missing = path.Dir(missing)
	}
	if dir := path.Dir(missing); rootfs.Within(dir, g.top) && g.guards.kindOf(missing) == 0 && g.guards.kindOf(dir) == unix.S_IFDIR {
		g.guardNames(dir, path.Base(missing))
	}
}

// watchForPlanting has names in a folder put back as they were when the run ends: absent, or a symlink with that text.
func (r *run) watchForPlanting(dir string, links map[string]string) error {
	// Held open, since the host may rename a folder above it, and the program may lock one.
	held, err := os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	var before os.FileInfo
	if err == nil {
		r.atClose(func() { held.Close() })
		before, err = held.Stat()
	}
	if err != nil {
		return fmt.Errorf("protect git's hooks and config: %w", err)
	}
	r.atEnd(func() {
		dir := fmt.Sprint("/proc/self/fd/", held.Fd())
		if info, err := held.Stat(); err == nil && info.Mode()&0o700 != 0o700 && info.Mode() != before.Mode() {
			_ = os.Chmod(dir, before.Mode())
		}
		for name, link := range links {
			r.undoPlanting(path.Join(dir, name), path.Join(held.Name(), name), link)
		}
	})
	return nil
}

// undoPlanting sets aside whatever has taken a name that was absent or a link. Every process is dead.
func (r *run) undoPlanting(name, knownAs, link string) {
	if now, _ := os.Readlink(name); link != "" && now == link {
		return
	}
	aside := fmt.Sprintf("%s.held-%08x", name, rand.Uint32())
	_, err := os.Lstat(name)
	if !os.IsNotExist(err) {
		if err = unix.Rename(name, aside); err != nil {
			r.report(fmt.Sprintf("%s may have been planted, and decides what git executes; check it before you run git there (%v)", knownAs, err))
			return
		}
		r.report(knownAs + " appeared during the run, and decides what git executes; it is now " + path.Base(aside) + ", for you to review")
	}
	if link != "" {
		if err := unix.Symlink(link, name); err != nil {
			r.report(fmt.Sprintf("restore the link %s, which git follows: %v", knownAs, err))
		}
	}
}
