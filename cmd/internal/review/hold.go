package review

import (
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

// runUnasked are the files and folders whose content a shell, editor, agent or
// git runs on merely meeting them. Names are in lower case.
var runUnasked = []string{
	// Shells and version managers.
	".envrc", ".direnv", ".autoenv", ".autoenv.zsh", ".rvmrc", "mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml", ".mise",
	".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".profile", ".zshrc", ".zshenv", ".zprofile", ".zlogin",
	// Editors and debuggers.
	".vscode", ".idea", ".zed", ".fleet", ".helix", ".vim", ".devcontainer", ".devcontainer.json",
	".exrc", ".vimrc", ".lvimrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".dir-locals.el", ".dir-locals-2.el", ".gdbinit", ".lldbinit", ".rprofile",
	// Agents.
	".claude", ".claude.json", ".mcp.json", ".cursor", ".codex", ".gemini", ".continue", ".windsurf", ".roo", ".kiro", ".amazonq",
	".aider.conf.yml", ".opencode", "opencode.json", "opencode.jsonc",
	// Git hooks that live in the tree.
	".gitconfig", ".githooks", ".husky", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "lefthook-local.yml", ".lefthook",
	// Other version control, and what an editor's language server starts.
	".hg", ".jj", ".cargo",
}

var runUnaskedEndings = []string{".code-workspace", ".sublime-project"}

// A hold keeps a change from being applied unless the user names top, or a path beneath it.
type hold struct{ top, why string }

// hold says why a change is held back, if it is.
func (k *Kept) hold(it *item) *hold {
	for _, protected := range k.manifest.Protected {
		if rootfs.Within(it.path, string(protected)) || !it.New.Is(workspace.Folder) && rootfs.Within(string(protected), it.path) {
			return &hold{it.path, "it would alter jail or jailctl, or the rules of the next run"}
		}
	}
	if it.Held != "" {
		return &hold{it.path, it.Held}
	}
	if repository := k.repositoryOf(it); repository != "" {
		return k.holdInRepository(it, repository)
	}
	place := string(it.tree.Root)
	for name := range strings.SplitSeq(string(it.Path), "/") {
		place, name = path.Join(place, name), strings.ToLower(name)
		if slices.Contains(runUnasked, name) || slices.Contains(runUnaskedEndings, path.Ext(name)) {
			return &hold{place, "the host may run it unasked"}
		}
		// Git takes any folder that has these for a repository.
		if (name == "config" || name == "commondir" || name == "hooks") && k.looksBare(path.Dir(place)) {
			return &hold{place, "git may run what it names"}
		}
	}
	if it.New.Is(workspace.Link) && k.leaves(it.path, string(it.New.Target), string(it.tree.Root), new(maxLinks)) {
		return &hold{it.path, "it is a link that leaves the tree"}
	}
	return nil
}

func (k *Kept) looksBare(folder string) bool {
	has := func(name string) bool {
		name = path.Join(folder, name)
		return k.byPath[name] != nil || k.host.stat(name).Mode != 0
	}
	return has("HEAD") && (has("objects") || has("commondir"))
}

// repositoryOf returns the outermost .git that a change lies in or is, or "".
func (k *Kept) repositoryOf(it *item) string {
	if it.tree.Git {
		return string(it.tree.Root)
	}
	end := 0
	for name := range strings.SplitSeq(it.path[1:], "/") {
		if end += 1 + len(name); strings.EqualFold(name, ".git") {
			return it.path[:end]
		}
	}
	return ""
}

// holdInRepository goes by an allow-list, since many files there redirect git's hooks and config.
func (k *Kept) holdInRepository(it *item, repository string) *hold {
	for _, vital := range []string{repository, repository + "/HEAD", repository + "/objects"} {
		if gone := k.byPath[vital]; gone != nil && gone.Old != nil && !gone.New.Is(gone.Old.Type) {
			return &hold{repository, "it would remove the repository"}
		}
	}
	if it.path == repository {
		if it.New.Is(workspace.Folder) {
			return nil
		}
		return &hold{repository, "it would point git at another repository"}
	}
	names := strings.Split(it.path[len(repository)+1:], "/")
	// A worktree or submodule has the same layout, one name down.
	own := 0
	for own+1 < len(names) && (names[own] == "worktrees" || names[own] == "modules") {
		own += 2
	}
	if own == len(names) || own == len(names)-1 && (names[own] == "worktrees" || names[own] == "modules") {
		if it.New == nil || it.New.Is(workspace.Folder) {
			return nil
		}
	} else if isHistory(names[own:], it) && (own == 0 || !slices.ContainsFunc(names[own:], steersGit)) {
		return nil
	}
	// Asking for the refs must not bring along what hides among them.
	if own < len(names) && !slices.Contains([]string{"objects", "refs", "logs", "reftable", "info"}, names[own]) {
		names = names[:own+1]
	}
	return &hold{path.Join(repository, path.Join(names...)), "it is not history, and may steer what git runs"}
}

// steersGit matters because a submodule's name may hold slashes, and so pose as part of another.
func steersGit(name string) bool {
	return slices.Contains([]string{"config", "config.worktree", "commondir", "hooks"}, strings.ToLower(name))
}

// isHistory reports whether a change, at names within a repository, only records history.
func isHistory(names []string, it *item) bool {
	if it.New.Is(workspace.Link) {
		return false
	}
	switch names[0] {
	case "objects":
		if len(names) > 2 && strings.EqualFold(names[1], "info") {
			return names[2] == "packs" || strings.HasPrefix(names[2], "commit-graph")
		}
		// An object is named by its content, so git never rewrites one.
		return !it.Old.Is(workspace.File) || it.New == nil || it.Old.SHA256 == it.New.SHA256 || path.Base(it.path) == "multi-pack-index"
	case "refs", "logs", "reftable":
		return true
	case "info":
		return len(names) == 1 || names[1] == "refs"
	case "HEAD", "index", "packed-refs", "shallow", "ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG",
		"MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD":
		return len(names) == 1 && !it.New.Is(workspace.Folder)
	}
	return len(names) == 1 && strings.HasPrefix(names[0], "sharedindex.")
}

const maxLinks = 40

// leaves reports whether a link could lead out of root, whichever of the changes are applied.
func (k *Kept) leaves(link, target, root string, links *int) bool {
	if *links--; *links < 0 {
		return true
	}
	place := path.Dir(link)
	if path.IsAbs(target) {
		if !rootfs.Within(target, root) {
			return true
		}
		place, target = root, target[len(root):]
	}
	names, descended := strings.Split(target, "/"), false
	for i, name := range names {
		if name == "" || name == "." {
			continue
		}
		// Where ".." leads from a name depends on what that name turns out to be.
		if name == ".." && (descended || place == root) {
			return true
		}
		if place = path.Join(place, name); name == ".." {
			continue
		}
		descended = true
		var versions []*workspace.Node
		if changed := k.byPath[place]; changed != nil {
			versions = append(versions, changed.New)
		}
		if there, err := k.host.readlink(place); err == nil {
			versions = append(versions, &workspace.Node{Type: workspace.Link, Target: workspace.Text(there)})
		}
		for _, node := range versions {
			if node.Is(workspace.Link) && k.leaves(place, string(node.Target)+"/"+strings.Join(names[i+1:], "/"), root, links) {
				return true
			}
		}
	}
	return false
}
