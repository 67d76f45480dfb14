package nsjail

import (
	"errors"
	"os"
	"os/exec"
	"path"
	"slices"

	"github.com/jail/jail/rootfs"
)

const (
	launcherName = "jail"
	helperName   = "jailctl"
	ownProgram   = "/proc/self/exe"
)

// launcher is the program that serves as PID 1.
func (c *Cmd) launcher() (string, error) {
	switch {
	case c.Launcher != "":
		return c.Launcher, nil
	case initCalled.Load():
		return ownProgram, nil
	}
	return "", errors.New("nothing can serve as the sandbox's PID 1: call nsjail.Init() first in main, or set Cmd.Launcher to a jail program")
}

// protectLaunchers keeps the program from altering the programs that run
// unconfined next time, where a writable share holds them.
func (s *spec) protectLaunchers() error {
	if !slices.ContainsFunc(s.shares, func(share rootfs.Entry) bool { return share.Writable }) {
		return nil
	}
	for _, program := range []string{ownProgram, s.cmd.Launcher, s.cmd.Helper} {
		source, found := s.guards.resolve(program)
		if !found {
			continue
		}
		s.protect(source.Path)
		if name := path.Base(source.Path); name != launcherName && name != helperName {
			continue
		}
		for _, name := range []string{launcherName, helperName} {
			s.protectSibling(path.Join(path.Dir(source.Path), name))
		}
	}
	// The name that we were started by may be a link, which could be replaced too.
	if invoked, err := exec.LookPath(os.Args[0]); err == nil {
		absolute, _ := hostPath(invoked)
		if links := rootfs.LinksTo(absolute); len(links) > 0 && path.Base(links[0].Path) == path.Base(absolute) {
			s.protectSibling(links[0].Path)
		}
	}
	return s.guards.err
}

// protectSibling also deals with a program that is absent, or is only a link,
// since a file planted under its name would be trusted later.
func (s *spec) protectSibling(name string) {
	if source, found := s.guards.resolve(name); found {
		if s.protect(source.Path); source.Path == name {
			return
		}
	}
	for _, place := range s.shownAt(path.Dir(name)) {
		if share := rootfs.Holder(s.shares, place); share.Path != place {
			s.pin(place)
		} else if share.Writable && share.Kind == rootfs.Share {
			s.warn("the program could plant " + name + ", which jail would trust; put jail and jailctl side by side, or outside the share")
		}
	}
}

func (s *spec) warn(warning string) {
	if !slices.Contains(s.warnings, warning) {
		s.warnings = append(s.warnings, warning)
	}
}

// launcherPaths lists the programs that run unconfined next time, and the
// names beside them that would be trusted.
func (c *Cmd) launcherPaths() (paths []string) {
	for _, program := range []string{ownProgram, c.Launcher, c.Helper} {
		source, err := rootfs.Resolve(program)
		if err != nil {
			continue
		}
		paths = append(paths, source.Path)
		for _, name := range []string{launcherName, helperName} {
			sibling := path.Join(path.Dir(source.Path), name)
			paths = append(paths, sibling)
			if target, err := rootfs.Resolve(sibling); err == nil {
				paths = append(paths, target.Path)
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// ruleFiles are the files that the next run's policy will be read from.
func (s *spec) ruleFiles() []string {
	if profile := s.policy.Seccomp; profile != "" && profile != "default" && profile != "strict" {
		return append(slices.Clone(s.policy.Protect), profile)
	}
	return s.policy.Protect
}

// protectRules keeps the program from writing the rules of its next run.
func (s *spec) protectRules() error {
	for _, name := range s.ruleFiles() {
		absolute, _ := hostPath(name)
		if link := s.alterableLink(absolute); link != "" {
			return errors.New("the path to " + name + " has the link " + link + ", which the program could change; name the file itself")
		}
		if source, found := s.guards.resolve(name); found {
			s.protect(source.Path)
		}
	}
	return s.guards.err
}

// protectedPaths lists the programs and rules that the next run will trust, with the links to those rules.
func (s *spec) protectedPaths() []string {
	paths := s.cmd.launcherPaths()
	for _, name := range s.ruleFiles() {
		absolute, _ := hostPath(name)
		if source, err := rootfs.Resolve(name); err == nil && path.IsAbs(source.Path) {
			paths = append(paths, source.Path)
			for _, link := range rootfs.LinksTo(absolute) {
				paths = append(paths, link.Path)
			}
		}
	}
	return paths
}
