package starter

import (
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
)

// pyproject is the part of pyproject.toml that names dependencies. A group's item may be a table, which includes another group.
type pyproject struct {
	BuildSystem struct{ Requires []string } `toml:"build-system"`
	Project     struct {
		Dependencies []string
		Extras       map[string][]string `toml:"optional-dependencies"`
	}
	Groups map[string][]any `toml:"dependency-groups"`
	Tool   struct{ Pytest, Poetry, UV any }
}

func (p *project) addPython() {
	var manifest pyproject
	if err := toml.Unmarshal([]byte(p.read("pyproject.toml", maxManifestBytes)), &manifest); err != nil {
		p.note("pyproject.toml is not understood: %.300v", err)
	}
	if !p.addVenv() {
		p.addTools("python3")
		p.addInstalled("pytest")
	}
	p.add("cache", "pip")
	if p.has("uv.lock") || manifest.Tool.UV != nil {
		p.addTools("uv")
		p.add("cache", "uv")
	}
	if p.has("poetry.lock") || manifest.Tool.Poetry != nil {
		p.addTools("poetry")
		p.add("cache", "poetry:~/.cache/pypoetry")
	}

	// No lock file lists what builds the project itself.
	requirements := manifest.BuildSystem.Requires
	if len(requirements) == 0 && (p.has("setup.py") || p.has("pyproject.toml")) {
		requirements = []string{"setuptools", "wheel"}
	}
	if slices.ContainsFunc(requirements, func(text string) bool { return strings.HasPrefix(text, "hatchling") }) {
		requirements = append(requirements, "editables") // which it asks for only as it runs
	}
	if !p.addLocks(p.find("uv.lock", "poetry.lock", "pylock.toml", "pylock.*.toml")...) {
		requirements = append(requirements, p.unlockedRequirements(&manifest)...)
	}
	// A name, its extras, and then anything but the @ of a URL; see PEP 508.
	named := regexp.MustCompile(`^\s*(\w[\w.-]*)\s*(\[[\w\s,.-]*\])?\s*($|[<>=!~(;#\\])`)
	for _, requirement := range requirements {
		if match := named.FindStringSubmatch(requirement); match != nil {
			p.addPackage("pypi", strings.ToLower(match[1])+strings.Join(strings.Fields(match[2]), ""))
		}
	}
}

// unlockedRequirements reads requirements files as lists of names, since few of them list what those depend on.
func (p *project) unlockedRequirements(manifest *pyproject) []string {
	requirements := slices.Clone(manifest.Project.Dependencies)
	for _, extra := range slices.Sorted(maps.Keys(manifest.Project.Extras)) {
		requirements = append(requirements, manifest.Project.Extras[extra]...)
	}
	for _, group := range slices.Sorted(maps.Keys(manifest.Groups)) {
		for _, item := range manifest.Groups[group] {
			if text, ok := item.(string); ok {
				requirements = append(requirements, text)
			}
		}
	}
	if manifest.Tool.Pytest != nil || len(p.find("pytest.ini", "conftest.py", "test*/conftest.py", "test_*.py", "test*/test_*.py")) > 0 {
		requirements = append(requirements, "pytest")
	}
	for _, name := range p.find("*requirements*.txt", "requirements/*.txt", "test*/requirements*.txt") {
		requirements = append(requirements, strings.Split(p.read(name, maxManifestBytes), "\n")...)
	}
	return requirements
}

// addVenv puts the project's virtual environment first on PATH, if it has one.
func (p *project) addVenv() bool {
	for _, config := range p.find(".venv/pyvenv.cfg", "venv/pyvenv.cfg", "env/pyvenv.cfg") {
		program := path.Dir(config) + "/bin/python"
		// --tool shares the installations that these lead to, and a clone can have them lead anywhere.
		leads := []string{program}
		for line := range strings.Lines(p.read(config, maxManifestBytes)) {
			if key, home, _ := strings.Cut(line, "="); strings.TrimSpace(key) == "home" {
				leads = append(leads, strings.TrimSpace(home)+"/python3", strings.TrimSpace(home)+"/python")
			}
		}
		if slices.ContainsFunc(leads, p.leadsAstray) {
			p.note("%s is left out, since it leads to something other than an installation of Python", path.Dir(config))
			continue
		}
		p.addTools(program)
		return slices.Contains(p.values["tool"], program)
	}
	return false
}

// leadsAstray reports whether a program, or a symlink on the way to it, is outside the project and no Python.
func (p *project) leadsAstray(program string) bool {
	top, _ := rootfs.Resolve(".")
	if !path.IsAbs(program) {
		program = top.Path + "/" + program
	}
	links, missing, end := rootfs.Follow(program, nil)
	if missing != "" {
		return false
	}
	return slices.ContainsFunc(append(links, rootfs.Entry{Path: end}), func(step rootfs.Entry) bool {
		// The interpreter of a script is followed too.
		if rootfs.Within(step.Path, top.Path) {
			return step.Path == end && isScript(end)
		}
		libraries, _ := filepath.Glob(path.Join(step.Path, "../../lib*/*/os.py"))
		info, err := os.Stat(step.Path)
		return len(libraries) == 0 && err == nil && !info.IsDir() && !rootfs.Within(step.Path, "/usr") && !rootfs.Within(step.Path, "/etc/alternatives")
	})
}

func isScript(name string) bool {
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	var head [2]byte
	_, _ = file.ReadAt(head[:], 0)
	return string(head[:]) == "#!"
}
