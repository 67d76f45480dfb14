package review

import (
	"cmp"
	"path"
	"regexp"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/review/gitdir"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/git"
	"github.com/jail/jail/rootfs/workspace"
)

// pointer resolves the path that parse finds in a file such as .git or commondir. It gives "" if there is none.
func (p *plan) pointer(file string, parse func(text string) string) string {
	text, _ := gitdir.ReadFile(view{plan: p}, file)
	if target := parse(string(text)); target != "" {
		return p.guardWay(path.Dir(file), target)
	}
	return ""
}

func resolveFrom(folder, name string) string {
	_, end := follow(folder, name, nil)
	return end
}

func follow(folder, name string, visit func(string, bool)) (links []rootfs.Entry, end string) {
	if !path.IsAbs(name) {
		name = folder + "/" + name
	}
	if len(name) > unix.PathMax {
		return nil, path.Clean(name) // it leads nowhere, and resolving it would take long
	}
	links, _, end = rootfs.Follow(name, visit)
	return links, end
}

// guardWay resolves a path that git follows. Making or replacing a symlink on the
// way, in the working tree or in a commit, would redirect git, so that is withheld.
func (p *plan) guardWay(folder, name string) string {
	links, end := follow(folder, name, func(name string, _ bool) {
		p.gitWays[name] = true
		if c := p.at[name]; c != nil && c.New.Is(workspace.Link) {
			p.gitControls[name] = true
		}
	})
	for _, link := range links {
		p.gitControls[link.Path] = true
	}
	return end
}

// dotGit resolves a folder's .git, which may be a folder, a symlink or a file that names one.
func (p *plan) dotGit(folder string) string {
	dir := p.guardWay(folder, ".git")
	return cmp.Or(p.pointer(dir, git.ParseDotGit), dir)
}

// configAt returns the config of the repository that git would find from a
// folder on the host, with the top of its working tree and its git folder.
func (p *plan) configAt(folder string) (config []byte, top, dir string) {
	for top = folder; ; top = path.Dir(top) {
		dir = p.dotGit(top)
		dir = cmp.Or(p.pointer(dir+"/commondir", git.ParsePointer), dir)
		if p.existed(dir+"/HEAD") || top == "/" {
			config, _ = gitdir.ReadFile(view{plan: p}, resolveFrom(dir, "config")) // git could not use it either
			return config, top, dir
		}
	}
}

// configPath matches core.hooksPath, and the path of an include.
var configPath = lazyRegexp(`(?im)^\s*(hooks)?path\s*=\s*"?([^"\n]*?)"?\s*$`)

// findGitControls lists the hooks and further config that the host's repositories keep in their working trees:
// the one that each tree lies in, and each nested one that holds a change.
func (p *plan) findGitControls() {
	seen := map[string]bool{}
	for _, c := range p.changes {
		root := string(c.tree.Root)
		for folder := path.Dir(c.path); rootfs.Within(folder, root) && !seen[folder]; folder = path.Dir(folder) {
			seen[folder] = true
			if folder == root || p.existed(folder+"/.git") {
				p.addGitControls(folder, root)
			}
		}
	}
}

// addGitControls adds the config and hooks of the repository that git would find from a folder, and what that config names.
func (p *plan) addGitControls(folder, root string) {
	add := func(from, name string) (resolved string) {
		resolved = p.guardWay(from, name)
		if !rootfs.Within(root, resolved) { // one that holds the whole tree was shared on purpose
			p.gitControls[resolved] = true
		}
		return resolved
	}
	config, top, dir := p.configAt(folder)
	add(dir, "config")
	hookFolders := []string{add(dir, "hooks")}
	for _, match := range configPath().FindAllSubmatch(config, -1) {
		if len(match[1]) > 0 {
			hookFolders = append(hookFolders, add(top, string(match[2])))
		} else {
			add(dir, string(match[2]))
		}
	}
	for _, hooks := range hookFolders {
		names, _ := p.host.names(hooks) // git could not use it either
		for _, name := range names {
			if _, err := p.host.readlink(hooks + "/" + name); err == nil {
				add(hooks, name)
			}
		}
	}
}

var coreWorktree = lazyRegexp(`(?im)^\s*worktree\s*=\s*"?(.*?)"?\s*$`)

// worktreeOf returns the working tree of a git folder, as the host has it, or "".
func (p *plan) worktreeOf(dir *gitFolder) string {
	if dir.path != dir.common {
		if file := p.pointer(dir.path+"/gitdir", git.ParsePointer); file != "" {
			return path.Dir(file)
		}
		return ""
	}
	config, _ := gitdir.ReadFile(view{plan: p}, dir.path+"/config")
	if match := coreWorktree().FindSubmatch(config); match != nil {
		return resolveFrom(dir.path, string(match[1]))
	}
	if parent := path.Dir(dir.path); path.Base(dir.path) == ".git" || p.dotGit(parent) == dir.path {
		return parent
	}
	for _, tree := range p.manifest.Trees {
		if root := string(tree.Root); p.dotGit(root) == dir.path {
			return root
		}
	}
	return ""
}

// lazyRegexp compiles on first use, since jailctl is also each run's gateway and engine.
func lazyRegexp(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}
