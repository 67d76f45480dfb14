package nsjail

import (
	"cmp"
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
//
// Symlinks, #! lines and the like say what else a tool needs. Where a program
// could have written one, it is the chooser of all that follows from it, and
// that is only a request: see grantRequests.
type toolFinder struct {
	*spec
	places *sensitivePlaces
	system []rootfs.Entry
	// tool is the name being dealt with.
	tool string
	// seen are the programs already dealt with, and links what led to them.
	seen     []toolRequest
	links    []rootfs.Entry
	requests []toolRequest
	// inPart are the venvs and Pythons of which only the standard parts are shared.
	inPart []string
}

// A toolRequest is a host path that a tool needs, by the word of chooser, or of nothing doubtful if that is empty.
type toolRequest struct{ tool, path, chooser string }

// maxToolPrograms bounds a chain of interpreters.
const maxToolPrograms = 64

func (s *spec) resolveTools() error {
	if len(s.policy.Tools) == 0 {
		return nil
	}
	t := &toolFinder{spec: s, places: findSensitivePlaces(), system: rootfs.HostSystem()}
	for _, t.tool = range s.policy.Tools {
		err := t.addTool()
		if err = cmp.Or(s.guards.err, err); err != nil {
			return fmt.Errorf("--tool %s: %w", t.tool, err)
		}
	}
	if err := t.grantRequests(); err != nil {
		return err
	}
	return cmp.Or(s.guards.err, t.addLinks())
}

// findOnPath returns the program that a name means to the caller, or nothing. It is for hints.
func findOnPath(name string) string {
	return new(inspector).findOnPath(name, func(string, []string) {})
}

// findOnPath calls obeyed with each file that chose one of pyenv's versions for it.
func (i *inspector) findOnPath(name string, obeyed func(file string, versions []string)) string {
	folders := filepath.SplitList(os.Getenv("PATH"))
	if strings.Contains(name, "/") {
		name, _ = hostPath(name)
		folders = []string{"/"}
	}
	for _, folder := range folders {
		program := path.Join(folder, name)
		if !path.IsAbs(program) || !i.isProgram(program) {
			continue
		}
		if program = i.pastPyenvShim(program, obeyed); program != "" {
			return program
		}
	}
	return ""
}

// find is findOnPath for a program that is to be shared.
func (t *toolFinder) find(name string) string {
	return t.guards.findOnPath(name, func(file string, versions []string) {
		if t.plantedLink(file) != "" || t.writtenIn(resolveLoosely(file), versionsText(versions)) != "" {
			t.guards.refuse("%s chooses one of pyenv's versions, and a program could have written it; set PYENV_VERSION to the one that you mean", file)
		}
	})
}

// chooser returns a resolved host path if a program could have made it say text, and otherwise nothing.
func (t *toolFinder) chooser(name, text string) string {
	if len(t.writableSharesOf(name)) > 0 || t.writtenIn(name, text) != "" {
		return name
	}
	return ""
}

func (t *toolFinder) addTool() error {
	program := t.find(t.tool)
	if program == "" {
		return errors.New("there is no such program on your PATH; activate its environment first, or give the program's path")
	}
	folder := path.Dir(program)
	if !t.inSystem(folder) && !slices.Contains(t.toolPath, folder) {
		t.toolPath = append(t.toolPath, folder)
	}
	t.notes = append(t.notes, "the tool "+t.tool+" is "+program)
	if prefix := path.Dir(folder); t.guards.exists(prefix + "/pyvenv.cfg") {
		t.setEnv("VIRTUAL_ENV", prefix)
	} else if t.guards.exists(prefix + "/conda-meta") {
		t.setEnv("CONDA_PREFIX", prefix)
	}
	return t.addProgram(program, "")
}

// addProgram shares what an absolute path needs in order to run: each link on
// the way, the toolchains that those and the file lie in, and its interpreter.
func (t *toolFinder) addProgram(program, chooser string) error {
	request := toolRequest{path: program, chooser: chooser}
	if slices.Contains(t.seen, request) || len(t.seen) == maxToolPrograms*len(t.policy.Tools) || !t.guards.isProgram(program) {
		return nil
	}
	t.seen = append(t.seen, request)
	file := resolveLoosely(program)
	if t.policy.Image != "" && t.inSystem(file) {
		return errors.New(file + " is part of the host's system, which --image replaces; install it in the image")
	}
	links := rootfs.LinksTo(program)
	t.links = append(t.links, links...)
	for _, link := range links {
		if t.guards.isProgram(link.Path) {
			if err := t.addToolchainOf(link.Path, chooser); err != nil {
				return err
			}
		}
		chooser = cmp.Or(chooser, t.chooser(link.Path, link.Text))
	}
	if err := t.addToolchainOf(file, chooser); err != nil {
		return err
	}
	if isRustupProxy(file) {
		return t.addRustup(file, cmp.Or(chooser, t.chooser(path.Dir(file)+"/rustup", "")))
	}
	if err := t.share(file, chooser); err != nil {
		return err
	}
	interpreter := t.guards.interpreterOf(file)
	if interpreter == "" {
		return nil
	}
	if chooser = cmp.Or(chooser, t.chooser(file, interpreter)); !path.IsAbs(interpreter) {
		interpreter = t.find(interpreter)
	}
	return t.addProgram(interpreter, chooser)
}

// addToolchainOf shares the installation that a file in a resolved folder belongs to, if any.
func (t *toolFinder) addToolchainOf(file, chooser string) error {
	prefix := path.Dir(path.Dir(file))
	if t.inSystem(file) {
		return nil
	}
	marks := t.marksOfInstallation(path.Dir(file))
	if source, found := t.guards.resolve(prefix); len(marks) == 0 || !found || path.Base(prefix) == ".local" || t.places.objection(source) != "" {
		return nil // a home folder with a bin and a lib is still no toolchain
	}
	var err error
	switch config := prefix + "/pyvenv.cfg"; {
	case chooser != "", slices.ContainsFunc(marks, func(mark string) bool { return t.chooser(mark, "") == "" }):
		err = t.share(prefix, chooser)
	case marks[0] == config && !t.gives(prefix):
		err = t.shareParts(prefix, venvParts)
	default:
		err = t.share(prefix, marks[0])
	}
	if err != nil {
		return err
	}
	return t.addBasePython(prefix, chooser)
}

// marksOfInstallation lists what makes the folder above a folder of programs look like a toolchain.
func (t *toolFinder) marksOfInstallation(folder string) (marks []string) {
	var names []string
	switch path.Base(folder) {
	case "shims": // a version manager that we cannot see past, so it comes along
		names = []string{"versions", "installs"}
	case "bin", "sbin", "condabin":
		names = []string{"pyvenv.cfg", "conda-meta", "lib", "lib64", "libexec", "pkg/tool"}
	}
	for _, name := range names {
		if mark := path.Join(path.Dir(folder), name); t.guards.exists(mark) {
			marks = append(marks, mark)
		}
	}
	return marks
}

// interpreterOf returns the path that a script's first line names, or the name that it gives to env, or nothing.
func (i *inspector) interpreterOf(file string) string {
	head, _ := i.read(file, 255)
	line, _, _ := strings.Cut(head, "\n")
	line, isScript := strings.CutPrefix(line, "#!")
	words := strings.Fields(line)
	if !isScript || len(words) == 0 || !path.IsAbs(words[0]) || strings.Contains(line, "\x00") {
		return ""
	} else if path.Base(words[0]) != "env" {
		return words[0]
	}
	for _, word := range words[1:] {
		if !strings.HasPrefix(word, "-") && !strings.ContainsAny(word, "=/") {
			return word
		}
	}
	return ""
}

func (t *toolFinder) inSystem(name string) bool { return rootfs.Holder(t.system, name) != nil }

// share shows a resolved host path at its own place, unless it already shows there.
func (t *toolFinder) share(name, chooser string) error {
	if t.inSystem(name) || slices.Contains(t.shownAt(name), name) {
		return nil
	}
	if chooser != "" && !t.gives(name) {
		t.requests = append(t.requests, toolRequest{t.tool, name, chooser})
		return nil
	}
	source, err := rootfs.Resolve(name)
	if err != nil {
		return err
	}
	if objection := t.places.objection(source); objection != "" && !t.policy.AllowSecrets {
		return fmt.Errorf("it needs %s, which %s; install it elsewhere, or add --allow-secrets", name, objection)
	}
	t.guards.toolchains = append(t.guards.toolchains, name)
	return t.addShare("--ro", Share{Source: name}, rootfs.Entry{Kind: rootfs.Share})
}

// grantRequests runs once every tool has brought what is beyond doubt. Of the
// rest, only a venv's Python is granted, in so far as it is the same for everyone.
func (t *toolFinder) grantRequests() error {
	for _, request := range t.requests {
		var err error
		switch prefix := path.Dir(path.Dir(request.path)); {
		case t.gives(request.path), isPythonProgram(request.path) && slices.Contains(t.inPart, prefix):
			err = t.share(request.path, "")
		case slices.Contains(t.inPart, request.path):
		case t.isPython(request.path) && !t.setup.Bare: // it takes a mount to hide its packages
			err = t.sharePython(request.path)
		default:
			err = fmt.Errorf("it needs %s, but only by the word of %s, which a program could have written; if you trust that, add --ro %s",
				request.path, request.chooser, shellQuote(request.path))
		}
		if err != nil {
			return fmt.Errorf("--tool %s: %w", request.tool, err)
		}
	}
	return nil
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
