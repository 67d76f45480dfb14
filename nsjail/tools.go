package nsjail

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jail/jail/rootfs"
)

// A toolFinder shares toolchains. It reads their files and never runs them,
// since a version manager obeys files that the program may have written.
type toolFinder struct {
	*spec
	places *sensitivePlaces
	system []rootfs.Entry
	// seen are the programs already dealt with, and links what led to them.
	seen  []string
	links []rootfs.Entry
}

// maxToolPrograms bounds a chain of interpreters.
const maxToolPrograms = 64

func (s *spec) resolveTools() error {
	if len(s.policy.Tools) == 0 {
		return nil
	}
	t := &toolFinder{spec: s, places: findSensitivePlaces(), system: rootfs.HostSystem()}
	for _, name := range s.policy.Tools {
		if err := t.addTool(name); err != nil {
			return fmt.Errorf("--tool %s: %w", name, err)
		}
	}
	return t.addLinks()
}

// findOnPath returns the program that a name means to the caller, or nothing.
func findOnPath(name string) string {
	folders := filepath.SplitList(os.Getenv("PATH"))
	if strings.Contains(name, "/") {
		name, _ = hostPath(name)
		folders = []string{"/"}
	}
	for _, folder := range folders {
		program := path.Join(folder, name)
		if !path.IsAbs(program) || !isProgram(program) {
			continue
		}
		if program = pastPyenvShim(program); program != "" {
			return program
		}
	}
	return ""
}

func isProgram(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

func (t *toolFinder) addTool(name string) error {
	program := findOnPath(name)
	if program == "" {
		return errors.New("there is no such program on your PATH; activate its environment first, or give the program's path")
	}
	folder := path.Dir(program)
	if !t.inSystem(folder) && !slices.Contains(t.toolPath, folder) {
		t.toolPath = append(t.toolPath, folder)
	}
	t.notes = append(t.notes, "the tool "+name+" is "+program)
	if prefix := path.Dir(folder); exists(prefix + "/pyvenv.cfg") {
		t.setEnv("VIRTUAL_ENV", prefix)
	} else if exists(prefix + "/conda-meta") {
		t.setEnv("CONDA_PREFIX", prefix)
	}
	return t.addProgram(program)
}

// addProgram shares what an absolute path needs in order to run: each link on
// the way, the toolchains that those and the file lie in, and its interpreter.
func (t *toolFinder) addProgram(program string) error {
	if slices.Contains(t.seen, program) || len(t.seen) == maxToolPrograms || !isProgram(program) {
		return nil
	}
	t.seen = append(t.seen, program)
	file := resolveLoosely(program)
	if t.policy.Image != "" && t.inSystem(file) {
		return errors.New(file + " is part of the host's system, which --image replaces; install it in the image")
	}
	links := rootfs.LinksTo(program)
	t.links = append(t.links, links...)
	for _, link := range links {
		if isProgram(link.Path) {
			if err := t.addToolchainOf(link.Path); err != nil {
				return err
			}
		}
	}
	if err := t.addToolchainOf(file); err != nil {
		return err
	}
	if isRustupProxy(file) {
		return t.addRustup(file)
	}
	if err := t.share(file); err != nil {
		return err
	}
	return t.addProgram(interpreterOf(file))
}

// addToolchainOf shares the installation that a file in a resolved folder belongs to, if any.
func (t *toolFinder) addToolchainOf(file string) error {
	folder := path.Dir(file)
	prefix := path.Dir(folder)
	switch base := path.Base(folder); {
	case t.inSystem(file):
		return nil
	case base == "shims" && (exists(prefix+"/versions") || exists(prefix+"/installs")):
		// A version manager that we cannot see past, so it comes along.
	case base != "bin" && base != "sbin" && base != "condabin", !isInstallation(prefix):
		return nil
	}
	if source, err := rootfs.Resolve(prefix); err != nil || path.Base(prefix) == ".local" || t.places.objection(source) != "" {
		return nil // a home folder with a bin and a lib is still no toolchain
	}
	if err := t.share(prefix); err != nil {
		return err
	}
	// A venv finds the standard library beside the Python that made it.
	for line := range strings.Lines(readSmall(prefix + "/pyvenv.cfg")) {
		if key, home, _ := strings.Cut(line, "="); strings.TrimSpace(key) == "home" && path.IsAbs(strings.TrimSpace(home)) {
			home = strings.TrimSpace(home)
			return errors.Join(t.addProgram(home+"/python3"), t.addProgram(home+"/python"))
		}
	}
	return nil
}

func isInstallation(prefix string) bool {
	return slices.ContainsFunc([]string{"pyvenv.cfg", "conda-meta", "lib", "lib64", "libexec", "pkg/tool"},
		func(name string) bool { return exists(prefix + "/" + name) })
}

// interpreterOf returns the program that a script's first line names, or nothing.
func interpreterOf(file string) string {
	script := openRegular(file)
	if script == nil {
		return ""
	}
	defer script.Close()
	var head [256]byte
	n, _ := script.Read(head[:])
	line, _, _ := strings.Cut(string(head[:n]), "\n")
	line, isScript := strings.CutPrefix(line, "#!")
	words := strings.Fields(line)
	if !isScript || len(words) == 0 || !path.IsAbs(words[0]) {
		return ""
	} else if path.Base(words[0]) != "env" {
		return words[0]
	}
	for _, word := range words[1:] {
		if !strings.HasPrefix(word, "-") && !strings.ContainsAny(word, "=/") {
			return findOnPath(word)
		}
	}
	return ""
}

func (t *toolFinder) inSystem(name string) bool { return rootfs.Holder(t.system, name) != nil }

// share shows a resolved host path at its own place, unless it already shows there.
func (t *toolFinder) share(name string) error {
	if t.inSystem(name) || slices.Contains(t.shownAt(name), name) {
		return nil
	}
	source, err := rootfs.Resolve(name)
	if err != nil {
		return err
	}
	if objection := t.places.objection(source); objection != "" && !t.policy.AllowSecrets {
		return fmt.Errorf("it needs %s, which %s; install it elsewhere, or add --allow-secrets", name, objection)
	}
	return t.addShare("--ro", Share{Source: name}, rootfs.Entry{Kind: rootfs.Share})
}

// addLinks makes the links that no share brought along.
func (t *toolFinder) addLinks() error {
	for _, link := range t.links {
		if t.inSystem(link.Path) || rootfs.Holder(t.shares, link.Path) != nil {
			continue
		}
		beneath := func(share rootfs.Entry) bool { return rootfs.Within(share.Path, link.Path) }
		if link.Path != "/home" && link.Path != "/tmp" && !slices.ContainsFunc(t.shares, beneath) {
			t.shares = append(t.shares, link)
			continue
		}
		// The sandbox needs a folder there, so what the link leads to shows twice.
		target := resolveLoosely(link.Path)
		for _, share := range slices.Clone(t.shares) {
			place := link.Path + strings.TrimPrefix(share.Path, target)
			if share.Kind == rootfs.Share && rootfs.Within(share.Path, target) && rootfs.Holder(t.shares, place) == nil {
				if err := t.addShare("--tool", Share{share.Source.Path, place}, rootfs.Entry{Kind: rootfs.Share}); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
