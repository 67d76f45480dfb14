package nsjail

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"slices"

	"github.com/jail/jail/rootfs"
)

// gitControls are the names in a git folder that decide what the host's git will execute.
var gitControls = []string{"hooks", "config", "config.worktree", "commondir"}

// maxGitFolders bounds the submodules and worktrees that are protected in one share.
const maxGitFolders = 32

// protectRepositories keeps the program from making the host's git run
// anything, through the .git at the top of a share.
func (s *spec) protectRepositories() {
	if !s.writesToHost() {
		return
	}
	var done []string
	for _, share := range s.shares {
		top := share.Source.Path
		if top == "" || !share.Source.IsDir() {
			continue
		}
		if path.Base(top) == ".git" {
			top = path.Dir(top)
		}
		if info, err := os.Lstat(top + "/.git"); err != nil {
			continue
		} else if !info.IsDir() {
			s.guardNames(top, ".git")
		}
		repository, found := findRepository(top)
		if !found {
			continue
		}
		folders, all := repository.gitFolders()
		if !all {
			s.unconfine(repository.common + " has so many submodules and worktrees that the hooks and config of some can be changed")
		}
		for _, folder := range folders {
			if !slices.Contains(done, folder) {
				done = append(done, folder)
				s.guardNames(folder, gitControls...)
			}
		}
	}
}

// gitFolders lists a repository's git folders, with those of its worktrees and
// submodules. It reports whether that is all of them.
func (r repository) gitFolders() (folders []string, all bool) {
	folders = slices.Compact([]string{r.own, r.common})
	queue := []string{r.common + "/worktrees", r.common + "/modules"}
	for looked := 0; len(queue) > 0; queue = queue[1:] {
		if looked++; looked > 8*maxGitFolders || len(folders) > maxGitFolders {
			return folders, false
		}
		dir := queue[0]
		if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
			continue
		}
		if exists(dir + "/HEAD") {
			folders, queue = append(folders, dir), append(queue, dir+"/modules", dir+"/worktrees")
		}
		if base := path.Base(dir); !exists(dir+"/HEAD") || base == "modules" || base == "worktrees" {
			entries, _ := os.ReadDir(dir) // a submodule's name may have slashes in it
			for _, entry := range entries {
				queue = append(queue, path.Join(dir, entry.Name()))
			}
		}
	}
	return folders, true
}

// guardNames makes names in a resolved host folder read-only. Nothing can be
// mounted on a link or on a name that is absent, so those are checked after the run.
func (s *spec) guardNames(dir string, names ...string) {
	places := slices.DeleteFunc(s.shownAt(dir), func(place string) bool { return !s.writesThrough(place) })
	for _, place := range places {
		s.hold(place)
	}
	links := map[string]string{} // empty for a name that is absent
	for _, name := range names {
		hostPath := path.Join(dir, name)
		source, _ := rootfs.Resolve(hostPath)
		if source.Path != hostPath {
			links[name], _ = os.Readlink(hostPath)
		}
		for _, place := range s.shownAt(source.Path) {
			if rootfs.Holder(s.shares, place).Path != place { // else it was asked for by name
				s.pin(place)
			}
		}
	}
	if len(places) == 0 || len(links) == 0 {
		return
	}
	s.onPrepare = append(s.onPrepare, func(r *run) error {
		before, err := os.Stat(dir)
		if err != nil {
			return fmt.Errorf("protect git's hooks and config: %w", err)
		}
		r.atEnd(func() {
			// A folder that the program locked would keep what it planted.
			if info, err := os.Stat(dir); err == nil && info.Mode()&0o700 != 0o700 && info.Mode() != before.Mode() {
				_ = os.Chmod(dir, before.Mode())
			}
			for name, link := range links {
				r.undoPlanting(path.Join(dir, name), link)
			}
		})
		return nil
	})
}

// undoPlanting sets aside whatever has taken a name that was absent or a link.
// The folders above it were held in place, and every process is dead.
func (r *run) undoPlanting(name, link string) {
	if now, _ := os.Readlink(name); link != "" && now == link {
		return
	}
	aside := fmt.Sprintf("%s.held-%08x", name, rand.Uint32())
	_, err := os.Lstat(name)
	if !os.IsNotExist(err) {
		if err = os.Rename(name, aside); err != nil {
			r.report(fmt.Sprintf("%s may have been planted, and decides what git executes; check it before you run git there (%v)", name, err))
			return
		}
		r.report(name + " appeared during the run, and decides what git executes; it is now " + path.Base(aside) + ", for you to review")
	}
	if link != "" {
		if err := os.Symlink(link, name); err != nil {
			r.report("restore a link that git follows: " + err.Error())
		}
	}
}
