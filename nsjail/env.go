package nsjail

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
)

const standardPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// maxVariables keeps short the steps that look each variable up among the others.
const maxVariables = 5000

func (s *spec) resolveEnv() error {
	if count := len(s.policy.Env); count > maxVariables {
		return fmt.Errorf("--env is given %d times, and the limit is %d; put the values in a file, and bring that with --in", count, maxVariables)
	}
	s.setEnv("HOME", homeDir)
	s.setEnv("USER", userName)
	s.setEnv("TMPDIR", "/tmp")
	s.setEnv("LANG", cmp.Or(os.Getenv("LANG"), "C.UTF-8"))
	s.setEnv("TERM", cmp.Or(os.Getenv("TERM"), "dumb"))
	if zone, set := os.LookupEnv("TZ"); set {
		s.setEnv("TZ", zone)
	}
	s.setEnv("PATH", s.searchPath())
	for _, variable := range s.policy.Env {
		name, value, set := strings.Cut(variable, "=")
		if name == "" {
			return fmt.Errorf("--env %q names no variable; write NAME or NAME=VALUE", variable)
		}
		if !set {
			value, set = os.LookupEnv(name)
		}
		if set {
			s.spawn.Env = append(s.spawn.Env, name+"="+value)
		}
	}
	s.spawn.Env = lastOfEachName(s.spawn.Env)
	return nil
}

// lastOfEachName drops the variables that a later one replaces.
func lastOfEachName(env []string) (kept []string) {
	seen := map[string]bool{}
	for _, variable := range slices.Backward(env) {
		if name, _, _ := strings.Cut(variable, "="); !seen[name] {
			seen[name] = true
			kept = append(kept, variable)
		}
	}
	slices.Reverse(kept)
	return kept
}

func (s *spec) setEnv(name, value string) {
	s.spawn.Env = slices.DeleteFunc(s.spawn.Env, func(variable string) bool { return strings.HasPrefix(variable, name+"=") })
	s.spawn.Env = append(s.spawn.Env, name+"="+value)
}

// searchPath is the tools' folders, the caller's PATH as far as it shows
// inside, and then the standard folders.
func (s *spec) searchPath() string {
	folders := slices.Clone(s.toolPath)
	add := func(folder string) {
		if !slices.Contains(folders, folder) {
			folders = append(folders, folder)
		}
	}
	for folder := range strings.SplitSeq(os.Getenv("PATH"), ":") {
		if folder = path.Clean(folder); path.IsAbs(folder) && s.shows(folder) {
			add(folder)
		}
	}
	for folder := range strings.SplitSeq(standardPath, ":") {
		add(folder)
	}
	return strings.Join(folders, ":")
}
