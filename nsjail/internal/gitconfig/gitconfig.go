// Package gitconfig reads the caller's git configuration as git-config(1) describes, without running git.
package gitconfig

import (
	"cmp"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/gitlogins"
	"github.com/jail/jail/rootfs/git"
)

const (
	// maxFiles bounds the files that are read, since includes may form a loop.
	maxFiles = 32
	maxBytes = 1 << 20
)

// ExcludesFile returns core.excludesFile, or its default, for a repository. Outside one, both folders are "".
func ExcludesFile(gitDir, commonDir string) string {
	home := os.Getenv("HOME")
	own := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config") + "/git"
	file := own + "/ignore"
	r := reader{home: home, gitDir: gitDir}
	r.each = func(v gitlogins.Variable) {
		if v.Section == "core" && v.Subsection == "" && v.Key == "excludesfile" {
			file = r.expandHome(v.Value)
		}
	}
	if off := os.Getenv("GIT_CONFIG_NOSYSTEM"); off == "" || off == "0" || off == "false" {
		r.read(cmp.Or(os.Getenv("GIT_CONFIG_SYSTEM"), "/etc/gitconfig"))
	}
	if global, set := os.LookupEnv("GIT_CONFIG_GLOBAL"); set {
		r.read(global)
	} else {
		r.read(own + "/config")
		r.read(home + "/.gitconfig")
	}
	if commonDir != "" {
		r.read(commonDir + "/config")
	}
	return file
}

type reader struct {
	home, gitDir string
	each         func(gitlogins.Variable)
	files        int
}

// read passes over a file that cannot be read, as git does with the user's.
func (r *reader) read(name string) {
	r.files++
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() || r.files > maxFiles {
		return
	}
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxBytes))
	for _, v := range gitlogins.FromConfig(string(text)).Variables {
		if v.Key != "path" || v.Section != "include" && (v.Section != "includeif" || !r.holds(v.Subsection, name)) {
			r.each(v)
		} else if included := r.expandHome(v.Value); path.IsAbs(included) {
			r.read(included)
		} else {
			r.read(path.Dir(name) + "/" + included)
		}
	}
}

func (r *reader) expandHome(name string) string {
	if rest, found := strings.CutPrefix(name, "~/"); found {
		home, _ := filepath.EvalSymlinks(r.home)
		return cmp.Or(home, r.home) + "/" + rest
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
