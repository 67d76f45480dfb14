package starter

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/egress"
	"github.com/jail/jail/seccomp/textfile"
)

const (
	// maxManifestBytes and maxLockBytes bound one file.
	maxManifestBytes = 1 << 20
	maxLockBytes     = 32 << 20
	// maxFiles bounds those that one pattern or workspace brings, and maxPackages those that are listed by name.
	maxFiles    = 64
	maxPackages = 500
)

// A project is the working folder, and the draft of its policy.
type project struct {
	*Draft
	// root keeps a symlink or a .. from leading to the caller's other files.
	root *os.Root
	// check says why jail would refuse a policy, and runs nothing.
	check func(nsjail.Policy) error
}

var kinds = []struct {
	name    string
	markers []string
	add     func(*project)
}{
	{"Go", []string{"go.mod", "go.work"}, (*project).addGo},
	{"Node", []string{"package.json"}, (*project).addNode},
	{"Python", []string{"pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "Pipfile", "tox.ini", "pytest.ini"}, (*project).addPython},
	{"Rust", []string{"Cargo.toml"}, (*project).addRust},
	{"Maven", []string{"pom.xml"}, (*project).addMaven},
}

// Survey drafts the policy of the project in the working folder. check says why jail would refuse a policy.
func Survey(check func(nsjail.Policy) error) (*Draft, error) {
	root, err := os.OpenRoot(".")
	if err != nil {
		return nil, err
	}
	defer root.Close()
	p := &project{Draft: &Draft{values: map[string][]string{}, offers: map[string][]string{}}, root: root, check: check}
	if err := p.checkWith(nsjail.Policy{}); err != nil {
		return nil, err
	}
	for _, kind := range kinds {
		if len(p.find(kind.markers...)) > 0 {
			p.Kinds = append(p.Kinds, kind.name)
			kind.add(p)
		}
	}
	if names := p.values["allow-package"]; len(names) > maxPackages {
		p.values["allow-package"] = names[:maxPackages]
		p.note("only the first %d packages are listed; give the project a lock file", maxPackages)
	}
	if names := p.values["cache"]; len(names) > 0 {
		if err := p.checkWith(nsjail.Policy{Caches: names}); err != nil {
			delete(p.values, "cache")
			p.note("the caches are left out: %v", err)
		}
	}
	return p.Draft, nil
}

func (p *project) checkWith(policy nsjail.Policy) error {
	policy.CopyOnWrite, policy.Keep = []nsjail.Share{{Source: "."}}, true
	return p.check(policy)
}

// addTools adds those that the caller has and jail can share, since any other would refuse every run.
func (p *project) addTools(names ...string) {
	for _, name := range names {
		if err := p.checkWith(nsjail.Policy{Tools: []string{name}}); err != nil {
			p.note("%s is left out: %v", name, err)
		} else {
			p.add("tool", name)
		}
	}
}

// addInstalled is addTools for those that a project can do without.
func (p *project) addInstalled(names ...string) {
	for _, name := range names {
		if _, err := exec.LookPath(name); err == nil {
			p.addTools(name)
		}
	}
}

// addLocks adds the files that exist and that jail can read, and reports whether there was any.
func (p *project) addLocks(names ...string) (locked bool) {
	for _, name := range names {
		text := p.read(name, maxLockBytes)
		if text == "" {
			continue
		} else if mayInclude(text) {
			p.note("%s is left out, since it includes other files", name)
			continue
		}
		if list, err := egress.Packages(nil, []string{name}); err != nil {
			p.note("%s is left out: %.300v", name, err)
		} else if len(list) > 0 {
			p.add("allow-packages", name)
			locked = true
		}
	}
	return locked
}

// mayInclude looks for pip's -r. A lock's format goes by its content, so under any name it could include a file of the caller's.
func mayInclude(text string) bool {
	for line := range strings.FieldsFuncSeq(text, func(c rune) bool { return c == '\n' || c == '\r' }) {
		// A backslash can continue a line in the middle of the option.
		if words := strings.Fields(line); len(words) > 0 && words[0][0] == '-' {
			if option := strings.TrimLeft(words[0], "-"); strings.HasPrefix(option, "r") || option == `\` {
				return true
			}
		}
	}
	return false
}

// addPackage adds a package by its name, if that stands for one alone.
func (p *project) addPackage(kind, name string) {
	spec := kind + ":" + name
	if _, err := egress.Packages([]string{spec}, nil); err == nil && len(spec) <= maxValue && isPrintable(spec) && !strings.Contains(spec, "*") && len(p.values["allow-package"]) <= maxPackages {
		p.add("allow-package", spec)
	}
}

// find lists the regular files that match any pattern, and whose names are fit for a policy file.
func (p *project) find(patterns ...string) (names []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern)
		names = append(names, matches...)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !p.has(name) })
	return names[:min(len(names), maxFiles)]
}

// has passes over a name that begins with ~, which a policy file would take for the home folder.
func (p *project) has(name string) bool {
	info, err := p.root.Stat(name)
	return err == nil && info.Mode().IsRegular() && isPrintable(name) && name[0] != '~'
}

// read returns a file's text, or "" if there is none.
func (p *project) read(name string, limit int64) string {
	if !p.has(name) {
		return ""
	}
	var data []byte
	file, err := p.root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(textfile.NewReader(file), limit+1))
	}
	if err == nil && int64(len(data)) > limit {
		err = fmt.Errorf("it is larger than %d MiB", limit>>20)
	}
	if err != nil {
		p.note("%s is not read: %v", name, err)
		return ""
	}
	return string(data)
}
