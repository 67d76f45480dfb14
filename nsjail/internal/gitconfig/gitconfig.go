// Package gitconfig reads the caller's git configuration as git-config(1) describes, without running git.
package gitconfig

import (
	"cmp"
	"os"
	"path"
	"strings"

	"github.com/jail/jail/nsjail/internal/gitlogins"
	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/rootfs/git"
)

const (
	// maxFiles bounds the files that are read, since includes may form a loop.
	maxFiles = 32
	maxBytes = 1 << 20
)

// SystemFile is where git looks for the system's configuration, unless GIT_CONFIG_SYSTEM says otherwise.
const SystemFile = "/etc/gitconfig"

// ExcludesFile returns core.excludesFile, or its default, for a repository. Outside one, both folders are "".
func ExcludesFile(gitDir, commonDir string) string {
	r := readCallers(gitDir)
	if commonDir != "" {
		r.read(commonDir + "/config")
	}
	if file, set := r.values["core.excludesfile"]; set {
		return r.expandHome(file)
	}
	return r.ownFolder() + "/ignore"
}

// Identity returns user.name and user.email as they are for a repository whose own config sets neither. gitDir may be "".
func Identity(gitDir string) (name, email string) {
	r := readCallers(gitDir)
	return r.values["user.name"], r.values["user.email"]
}

// readCallers reads the system's configuration, and then the user's.
func readCallers(gitDir string) *reader {
	r := &reader{home: os.Getenv("HOME"), gitDir: gitDir, values: map[string]string{}}
	if off := os.Getenv("GIT_CONFIG_NOSYSTEM"); off == "" || off == "0" || off == "false" {
		r.read(cmp.Or(os.Getenv("GIT_CONFIG_SYSTEM"), SystemFile))
	}
	if global, set := os.LookupEnv("GIT_CONFIG_GLOBAL"); set {
		r.read(global)
	} else {
		r.read(r.ownFolder() + "/config")
		r.read(r.home + "/.gitconfig")
	}
	return r
}

type reader struct {
	home, gitDir string
	// values has the last of each variable that is in no subsection, by section.key.
	values map[string]string
	files  int
}

func (r *reader) ownFolder() string {
	return cmp.Or(os.Getenv("XDG_CONFIG_HOME"), r.home+"/.config") + "/git"
}

// read passes over a file that cannot be read, as git does with the user's.
func (r *reader) read(name string) {
	// A relative name would be found in the project, which may be a stranger's.
	if r.files++; r.files > maxFiles || !path.IsAbs(name) {
		return
	}
	text, _ := new(hostfs.Inspector).Read(name, maxBytes)
	for _, v := range gitlogins.FromConfig(text).Variables {
		if v.Key == "path" && (v.Section == "include" || v.Section == "includeif" && r.holds(v.Subsection, name)) {
			included := r.expandHome(v.Value)
			if !path.IsAbs(included) {
				included = path.Dir(name) + "/" + included // not cleaned, since the folder may be a symlink
			}
			r.read(included)
		} else if v.Subsection == "" {
			r.values[v.Section+"."+v.Key] = v.Value
		}
	}
}

func (r *reader) expandHome(name string) string {
	if rest, found := strings.CutPrefix(name, "~/"); found {
		return hostfs.ResolveExisting(r.home) + "/" + rest
	}
	return name
}

// holds knows only the conditions on the repository's place. config is the file that has the condition.
func (r *reader) holds(condition, config string) bool {
	kind, pattern, _ := strings.Cut(condition, ":")
	gitDir := path.Clean(r.gitDir)
	if pattern = r.expandHome(pattern); strings.HasPrefix(pattern, "./") {
		pattern = path.Dir(config) + pattern[1:]
	} else if !path.IsAbs(pattern) {
		pattern = "**/" + pattern
	}
	if kind == "gitdir/i" {
		pattern, gitDir = strings.ToLower(pattern), strings.ToLower(gitDir)
	} else if kind != "gitdir" {
		return false
	}
	var place git.Patterns
	place.Add("", pattern)
	return r.gitDir != "" && place.Match(gitDir, true)
}
