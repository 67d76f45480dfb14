package review

import (
	"path"
	"slices"
	"strings"
)

// runUnasked are the files and folders whose content a shell, editor, agent,
// package manager or CI service runs on merely meeting them. Each is in lower
// case, and is the end of a path. One * stands for any text.
var runUnasked = []string{
	// Shells and version managers.
	".envrc", ".envrc.*", ".direnv", ".autoenv", ".autoenv.zsh", ".autoenv_leave.zsh", ".rvmrc", ".tool-versions", ".rtx.toml",
	"mise.toml", "mise.*.toml", ".mise.toml", ".mise.*.toml", ".mise", "mise/config*.toml", "mise/conf.d", ".config/mise",
	".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".profile", ".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout",
	".cshrc", ".tcshrc", ".kshrc", ".xprofile", ".xinitrc", ".tmux.conf", ".config/fish", ".config/autostart", ".config/systemd",
	// Editors, debuggers and interpreters.
	".vscode", ".idea", ".zed", ".fleet", ".helix", ".vim", ".devcontainer", ".devcontainer.json", "*.code-workspace", "*.sublime-project",
	".exrc", ".vimrc", ".lvimrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".dir-locals.el", ".dir-locals-2.el",
	".gdbinit", ".lldbinit", ".pdbrc", ".rprofile", ".irbrc", ".pryrc", ".ghci", ".iex.exs",
	// Agents.
	".claude", ".claude.json", ".mcp.json", ".cursor", ".codex", ".gemini", ".continue", ".windsurf", ".roo", ".kiro", ".amazonq",
	".aider.conf.yml", ".opencode", "opencode.json", "opencode.jsonc",
	// What picks git's filters, submodules and hooks from within the tree.
	".gitconfig", ".config/git", ".gitattributes", ".gitmodules", ".lfsconfig", ".githooks", ".husky", ".huskyrc*", ".pre-commit-config.y*ml", ".overcommit.yml",
	"lefthook.*", ".lefthook.*", "lefthook-local.*", ".lefthook-local.*", ".lefthook", ".lefthook-local",
	// Other version control.
	".hg", ".jj", ".sl",
	// Package managers, whose settings name a registry or a program.
	".npmrc", ".yarnrc", ".yarnrc.yml", ".yarn/plugins", ".yarn/releases", ".pnpmfile.*", ".pnp.cjs", "bunfig.toml", "node_modules/.bin",
	"pip.conf", ".pypirc", ".condarc", "uv.toml", ".cargo", ".bundle", ".gemrc", ".mvn", "gradle/wrapper",
	// Python's start-up, and what activates an environment.
	"*.pth", "sitecustomize*", "usercustomize*", "pyvenv.cfg", "bin/activate", "bin/activate.*", "bin/activate_this.py", "conda/activate.d", "conda/deactivate.d",
	// Clients whose settings name a command to run, or a host to trust.
	".ssh", ".aws", ".azure", ".kube", ".gnupg", ".docker/config.json", ".docker/cli-plugins", ".netrc", ".curlrc", ".wgetrc", ".terraformrc",
	// CI, which runs with the project's secrets at the next push.
	".github/workflows", ".github/actions", ".gitea/workflows", ".forgejo/workflows", ".gitlab-ci.y*ml", ".gitlab/ci", ".circleci", ".buildkite",
	".travis.yml", ".drone.y*ml", ".woodpecker*", ".cirrus.*", "appveyor.yml", ".appveyor.yml", "azure-pipelines.y*ml", ".azure-pipelines",
	"bitbucket-pipelines.yml", "cloudbuild.y*ml", "buildspec.y*ml", "jenkinsfile",
}

// A pattern is an entry of runUnasked, cut at its *.
type pattern struct{ prefix, suffix string }

// exactNames and patterns hold runUnasked by the folder that an entry names, if any.
var exactNames, patterns = func() (map[[2]string]bool, map[string][]pattern) {
	exact, patterns := map[[2]string]bool{}, map[string][]pattern{}
	for _, entry := range runUnasked {
		folder, name := path.Split(entry)
		folder = strings.TrimSuffix(folder, "/")
		if prefix, suffix, found := strings.Cut(name, "*"); found {
			patterns[folder] = append(patterns[folder], pattern{prefix, suffix})
		} else {
			exact[[2]string{folder, name}] = true
		}
	}
	return exact, patterns
}()

func isListed(folder, name string) bool {
	return exactNames[[2]string{folder, name}] || slices.ContainsFunc(patterns[folder], func(p pattern) bool {
		rest, found := strings.CutPrefix(name, p.prefix)
		return found && strings.HasSuffix(rest, p.suffix)
	})
}

// runUnaskedAt returns the outermost part of a path beneath root that the host may run unasked, or "".
// Case is ignored, as some filesystems ignore it.
func runUnaskedAt(root, relative string) string {
	folder, end := strings.ToLower(path.Base(root)), -1
	for name := range strings.SplitSeq(relative, "/") {
		end += 1 + len(name)
		name = strings.ToLower(name)
		if isListed("", name) || isListed(folder, name) {
			return path.Join(root, relative[:end])
		}
		folder = name
	}
	return ""
}

// leadsToListed reports whether a name is the folder of an entry, such as .github.
func leadsToListed(name string) bool {
	name = strings.ToLower(name)
	return name[0] == '.' && slices.ContainsFunc(runUnasked, func(entry string) bool { return strings.HasPrefix(entry, name+"/") })
}
