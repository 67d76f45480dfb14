package mounts

import (
	"cmp"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/gitlogins"
	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/plan"
)

const (
	systemGitConfig = "/etc/gitconfig"
	// maxIdentityFiles bounds the files that are read, since includes may form a loop.
	maxIdentityFiles = 32
	maxIdentityBytes = 1 << 20
)

// AddGitIdentity has git commit under the caller's name and address, if the program gets a repository. Those
// two values go in the system's configuration, which the repository's own overrides, as it does outside.
func (e *Editor) AddGitIdentity() error {
	given := e.givenPaths()
	i := slices.IndexFunc(given, func(top string) bool { return hostfs.Exists(top + "/.git") })
	if e.Plan.Setup.Bare || i < 0 && len(e.gitControls) == 0 || e.root.Upper.Path != "" {
		return nil
	}
	id := gitIdentity{home: os.Getenv("HOME"), email: os.Getenv("EMAIL")}
	if i >= 0 {
		if r := findRepository(&id.host, given[i]+"/.git"); r != nil {
			id.gitDir = r.own
		}
	}
	id.read(cmp.Or(os.Getenv("GIT_CONFIG_SYSTEM"), systemGitConfig))
	if global, set := os.LookupEnv("GIT_CONFIG_GLOBAL"); set {
		id.read(global)
	} else {
		id.read(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), id.home+"/.config") + "/git/config")
		id.read(id.home + "/.gitconfig")
	}
	text := ""
	for _, variable := range [][2]string{{"name", cmp.Or(os.Getenv("GIT_AUTHOR_NAME"), id.name)}, {"email", cmp.Or(os.Getenv("GIT_AUTHOR_EMAIL"), id.email)}} {
		if variable[1] != "" {
			text += "[user]\n\t" + variable[0] + " = " + gitlogins.Quote(variable[1]) + "\n"
		}
	}
	switch {
	case text == "":
	case e.BaseHas(systemGitConfig):
		const beside = systemGitConfig + "." + plan.UserName
		e.AddFile(beside, "[include]\n\tpath = "+systemGitConfig+"\n"+text)
		e.Plan.SetEnv("GIT_CONFIG_SYSTEM", beside)
	default:
		e.AddFile(systemGitConfig, text)
	}
	return nil
}

// A gitIdentity is read from the caller's files as git-config(1) describes, without running git.
type gitIdentity struct {
	name, email  string
	home, gitDir string
	files        int
	// host is its own, since a file that cannot be read is no reason to refuse the run.
	host hostfs.Inspector
}

func (id *gitIdentity) read(name string) {
	if id.files++; id.files > maxIdentityFiles || !path.IsAbs(name) {
		return
	}
	text, _ := id.host.Read(name, maxIdentityBytes)
	for _, v := range gitlogins.FromConfig(text).Variables {
		switch {
		case v.Section == "user" && v.Subsection == "" && v.Key == "name":
			id.name = v.Value
		case v.Section == "user" && v.Subsection == "" && v.Key == "email":
			id.email = v.Value
		case v.Key == "path" && (v.Section == "include" || v.Section == "includeif" && id.holds(v.Subsection, name)):
			id.read(hostfs.From(path.Dir(name), id.expandHome(v.Value)))
		}
	}
}

func (id *gitIdentity) expandHome(name string) string {
	if rest, found := strings.CutPrefix(name, "~/"); found {
		return hostfs.ResolveExisting(id.home) + "/" + rest
	}
	return name
}

// holds knows only the conditions on the repository's place. config is the file that has the condition.
func (id *gitIdentity) holds(condition, config string) bool {
	kind, pattern, _ := strings.Cut(condition, ":")
	gitDir := id.gitDir
	if pattern = id.expandHome(pattern); strings.HasPrefix(pattern, "./") {
		pattern = path.Dir(config) + pattern[1:]
	} else if !path.IsAbs(pattern) {
		pattern = "**/" + pattern
	}
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	if kind == "gitdir/i" {
		pattern, gitDir = strings.ToLower(pattern), strings.ToLower(gitDir)
	} else if kind != "gitdir" || gitDir == "" {
		return false
	}
	glob := expansion{parts: splitPath(pattern)}
	return slices.ContainsFunc(glob.partsAfter(splitPath(gitDir)), func(part int) bool {
		return part == len(glob.parts) || part == len(glob.parts)-1 && glob.parts[part] == "**"
	})
}
