// Package toolchain shares what the programs of --tool need in order to run.
package toolchain

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/rootfs"
)

// A finder shares toolchains. It reads their files and never runs them,
// since a version manager obeys files that the program may have written.
//
// Symlinks, #! lines and the like say what else a tool needs. Where a program
// could have written one, it could name any host path to have that shared. So the
// file's path is passed along as "untrusted", and what it leads to waits for grantDeferred.
type finder struct {
	*mounts.Editor
	// tools are names on the caller's PATH, or paths.
	tools    []string
	toolPath []string
	places   *mounts.Sensitive
	system   []rootfs.Entry
	// tool is the name being dealt with.
	tool string
	// seen are the programs already dealt with, and links what led to them.
	seen     []dependency
	links    []rootfs.Entry
	deferred []dependency
	// partlyShared are the venvs and Pythons of which only the standard parts are shared.
	partlyShared []string
}

// A dependency is a host path that a tool needs. untrusted is the file that says so, if a program could have written it.
type dependency struct{ tool, path, untrusted string }

// Share adds each tool's toolchain to the mounts, and returns the folders that come first on PATH.
func Share(editor *mounts.Editor, tools []string) ([]string, error) {
	t := &finder{Editor: editor, tools: tools, places: mounts.FindSensitive(), system: rootfs.HostSystem(false)}
	for _, t.tool = range tools {
		err := t.addTool()
		if err = cmp.Or(t.Host.Err, err); err != nil {
			return nil, fmt.Errorf("--tool %s: %w", t.tool, err)
		}
	}
	if err := t.grantDeferred(); err != nil {
		return nil, err
	}
	t.links = slices.DeleteFunc(t.links, func(link rootfs.Entry) bool { return t.inSystem(link.Path) })
	for _, link := range t.links {
		if err := t.AddSymlink(link); err != nil {
			return nil, err
		}
	}
	return t.toolPath, t.Host.Err
}

// Find returns the program that a name means to the caller, or nothing. It is for hints.
func Find(name string) string {
	return findOnPath(new(hostfs.Inspector), name, func(string, []string) {})
}

// findOnPath calls checkVersionFile with each file that selected one of pyenv's versions.
func findOnPath(host *hostfs.Inspector, name string, checkVersionFile func(file string, versions []string)) string {
	folders := filepath.SplitList(os.Getenv("PATH"))
	if strings.Contains(name, "/") {
		name, _ = hostfs.Abs(name)
		folders = []string{"/"}
	}
	for _, folder := range folders {
		program := path.Join(folder, name)
		if !path.IsAbs(program) || !host.IsProgram(program) {
			continue
		}
		if chosen := resolvePyenvShim(host, program, checkVersionFile); chosen != "" {
			return chosen
		}
	}
	return ""
}

// find is findOnPath for a program that is to be shared.
func (t *finder) find(name string) string {
	return findOnPath(&t.Host, name, func(file string, versions []string) {
		if t.PlantedLink(file) != "" || t.WrittenIn(hostfs.ResolveExisting(file), strings.Join(versions, " ")) != "" {
			t.Host.Refuse("%s chooses one of pyenv's versions, and a program could have written it; set PYENV_VERSION to the one that you mean", file)
		}
	})
}

// untrustedFile returns a resolved host path if a program could have written text to it, and otherwise "".
func (t *finder) untrustedFile(name, text string) string {
	if len(t.WritableSharesOf(name)) > 0 || t.WrittenIn(name, text) != "" {
		return name
	}
	return ""
}

func (t *finder) addTool() error {
	program := t.find(t.tool)
	if program == "" {
		return errors.New("there is no such program on your PATH; activate its environment first, or give the program's path")
	}
	folder := path.Dir(program)
	if !t.inSystem(folder) && !slices.Contains(t.toolPath, folder) {
		t.toolPath = append(t.toolPath, folder)
	}
	t.Plan.Note("the tool " + t.tool + " is " + program)
	if prefix := path.Dir(folder); t.Host.Exists(prefix + "/pyvenv.cfg") {
		t.Plan.SetEnv("VIRTUAL_ENV", prefix)
	} else if t.Host.Exists(prefix + "/conda-meta") {
		t.Plan.SetEnv("CONDA_PREFIX", prefix)
	}
	return t.addProgram(program, "")
}

// addProgram shares what an absolute path needs in order to run: each link on
// the way, the toolchains that those and the file lie in, and its interpreter.
func (t *finder) addProgram(program, untrusted string) error {
	const maxToolPrograms = 64 // bounds a chain of interpreters
	visit := dependency{path: program, untrusted: untrusted}
	if slices.Contains(t.seen, visit) || len(t.seen) == maxToolPrograms*len(t.tools) || !t.Host.IsProgram(program) {
		return nil
	}
	t.seen = append(t.seen, visit)
	file := hostfs.ResolveExisting(program)
	if t.Request.Image && t.inSystem(file) {
		return errors.New(file + " is part of the host's system, which --image replaces; install it in the image")
	}
	links := rootfs.LinksTo(program)
	t.links = append(t.links, links...)
	for _, link := range links {
		if t.Host.IsProgram(link.Path) {
			if err := t.addToolchainOf(link.Path, untrusted); err != nil {
				return err
			}
		}
		untrusted = cmp.Or(untrusted, t.untrustedFile(link.Path, link.Text))
	}
	if err := t.addToolchainOf(file, untrusted); err != nil {
		return err
	}
	if isRustupProxy(file) {
		return t.addRustup(file, cmp.Or(untrusted, t.untrustedFile(path.Dir(file)+"/rustup", "")))
	}
	if err := t.share(cmp.Or(t.vendorFolder(program, file, untrusted), file), untrusted); err != nil {
		return err
	}
	interpreter := interpreterOf(&t.Host, file)
	if interpreter == "" {
		return nil
	}
	untrusted = cmp.Or(untrusted, t.untrustedFile(file, interpreter))
	if !path.IsAbs(interpreter) {
		interpreter = t.find(interpreter)
	}
	return t.addProgram(interpreter, untrusted)
}

// addToolchainOf shares the installation that a file in a resolved folder belongs to, if any.
func (t *finder) addToolchainOf(file, untrusted string) error {
	prefix := path.Dir(path.Dir(file))
	if t.inSystem(file) {
		return nil
	}
	markers := t.installationMarkers(path.Dir(file))
	if source, found := t.Host.Resolve(prefix); len(markers) == 0 || !found || path.Base(prefix) == ".local" || t.places.Objection(source) != "" {
		return nil // a home folder with a bin and a lib is still no toolchain
	}
	var err error
	switch config := prefix + "/pyvenv.cfg"; {
	case untrusted != "", slices.ContainsFunc(markers, func(marker string) bool { return t.untrustedFile(marker, "") == "" }):
		err = t.share(prefix, untrusted)
	case markers[0] == config && !t.Gives(prefix):
		err = t.shareParts(prefix, "pyvenv.cfg", "bin", "lib", "lib64", "include")
	default:
		err = t.share(prefix, markers[0])
	}
	if err != nil {
		return err
	}
	return t.addBasePython(prefix, untrusted)
}

// installationMarkers lists what makes the folder above a folder of programs look like a toolchain.
func (t *finder) installationMarkers(folder string) (markers []string) {
	var names []string
	switch path.Base(folder) {
	case "shims": // a version manager whose choice is unknown to us, so all of it is shared
		names = []string{"versions", "installs"}
	case "bin", "sbin", "condabin":
		names = []string{"pyvenv.cfg", "conda-meta", "lib", "lib64", "libexec", "pkg/tool"}
	}
	for _, name := range names {
		if marker := path.Join(path.Dir(folder), name); t.Host.Exists(marker) {
			markers = append(markers, marker)
		}
	}
	return markers
}

// interpreterOf returns the path that a script's first line names, or the name that it gives to env, or nothing.
func interpreterOf(host *hostfs.Inspector, file string) string {
	head, _ := host.Read(file, 255)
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

func (t *finder) inSystem(name string) bool { return rootfs.MountAt(t.system, name) != nil }

// share shows a resolved host path at its own place, unless it already shows there.
func (t *finder) share(name, untrusted string) error {
	if t.inSystem(name) || slices.Contains(t.ShownAt(name), name) {
		return nil
	}
	if untrusted != "" && !t.Gives(name) {
		t.deferred = append(t.deferred, dependency{t.tool, name, untrusted})
		return nil
	}
	source, err := rootfs.Resolve(name)
	if err != nil {
		return err
	}
	if objection := t.places.Objection(source); objection != "" && !t.Request.AllowSecrets {
		return fmt.Errorf("it needs %s, which %s; install it elsewhere, or add --allow-secrets", name, objection)
	}
	return t.AddToolchain(name)
}

// grantDeferred runs once all that trusted files name is shared. Of the rest it grants
// only the standard parts of a venv's Python, which hold nothing private.
func (t *finder) grantDeferred() error {
	for _, r := range t.deferred {
		var err error
		switch prefix := path.Dir(path.Dir(r.path)); {
		case t.Gives(r.path), isPythonProgram(r.path) && slices.Contains(t.partlyShared, prefix):
			err = t.share(r.path, "")
		case slices.Contains(t.partlyShared, r.path):
		case t.isPython(r.path) && !t.Plan.Setup.Bare: // it takes a mount to hide its packages
			err = t.sharePython(r.path)
		default:
			err = fmt.Errorf("it needs %s, but only by the word of %s, which a program could have written; if you trust that, add --ro %s",
				r.path, r.untrusted, hostfs.Quote(r.path))
		}
		if err != nil {
			return fmt.Errorf("--tool %s: %w", r.tool, err)
		}
	}
	return nil
}

// isRustupProxy reports whether a file is rustup, under any of its names.
func isRustupProxy(file string) bool {
	proxy, _ := os.Stat(file)
	rustup, err := os.Stat(path.Dir(file) + "/rustup")
	return err == nil && os.SameFile(proxy, rustup)
}

// addRustup shares rustup's proxies and toolchains, so that it chooses inside
// as it does outside. Cargo's own home, with its tokens, stays behind.
func (t *finder) addRustup(file, untrusted string) error {
	home, err := rootfs.Resolve(cmp.Or(os.Getenv("RUSTUP_HOME"), os.Getenv("HOME")+"/.rustup"))
	if err != nil {
		return errors.New("it belongs to rustup, which has no toolchains in ~/.rustup; set RUSTUP_HOME")
	}
	t.Plan.SetEnv("RUSTUP_HOME", home.Path)
	if toolchain := os.Getenv("RUSTUP_TOOLCHAIN"); toolchain != "" {
		t.Plan.SetEnv("RUSTUP_TOOLCHAIN", toolchain)
	}
	return errors.Join(t.share(path.Dir(file), untrusted), t.share(home.Path, untrusted))
}
