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

func (s *spec) resolveEnv() error {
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
			s.setEnv(name, value)
		}
	}
	return nil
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
