package toolchain

import (
	"cmp"
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/rootfs"
)

func venvSetting(config, key string) string {
	for line := range strings.Lines(config) {
		if name, value, _ := strings.Cut(line, "="); strings.TrimSpace(name) == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// addBasePython adds the Python that made a venv, beside which it finds the standard library.
func (t *finder) addBasePython(prefix, untrusted string) error {
	file := prefix + "/pyvenv.cfg"
	config := t.Host.ReadSmall(file)
	home := venvSetting(config, "home")
	if !path.IsAbs(home) || strings.Contains(home, "\x00") {
		return nil
	}
	untrusted = cmp.Or(untrusted, t.untrustedFile(file, home), t.untrustedFile(hostfs.ResolveExisting(file), home))
	if base := hostfs.ResolveExisting(path.Dir(home)); untrusted != "" && !t.inSystem(base) && !t.Gives(base) && venvSetting(config, "include-system-site-packages") == "true" {
		t.Plan.Warn(prefix + " asks for the packages of " + base + ", but a program could have written that; to show them, add --ro " + hostfs.Quote(base))
	}
	return errors.Join(t.addProgram(home+"/python3", untrusted), t.addProgram(home+"/python", untrusted))
}

func isPythonName(name string) bool {
	return strings.HasPrefix(name, "python") || strings.HasPrefix(name, "pypy")
}

func isPythonProgram(file string) bool {
	return path.Base(path.Dir(file)) == "bin" && isPythonName(path.Base(file))
}

// pythonLibraries lists the folders of an installation that are named like lib/python3.13.
func (t *finder) pythonLibraries(prefix string) (libraries []string) {
	for _, dir := range []string{prefix + "/lib", prefix + "/lib64"} {
		if t.Host.KindOf(dir) != unix.S_IFDIR {
			continue
		}
		entries, _ := t.Host.List(dir)
		for _, entry := range entries {
			if entry.Kind == unix.S_IFDIR && isPythonName(entry.Name) {
				libraries = append(libraries, path.Join(dir, entry.Name))
			}
		}
	}
	return libraries
}

// isPython reports whether a folder is an installation of Python, by the file
// that Python itself looks for, which no program may have been able to write.
func (t *finder) isPython(prefix string) bool {
	return slices.ContainsFunc(t.pythonLibraries(prefix), func(library string) bool {
		return t.Host.KindOf(library+"/os.py") == unix.S_IFREG && t.untrustedFile(library+"/os.py", "") == ""
	})
}

// sharePython shares an installation of Python without what was installed into it, which may be private.
func (t *finder) sharePython(prefix string) error {
	for _, library := range t.pythonLibraries(prefix) {
		if packages := library + "/site-packages"; t.Host.KindOf(packages) == unix.S_IFDIR && !t.Gives(packages) {
			t.HideInToolchain(packages)
		}
	}
	return t.shareParts(prefix, "lib", "lib64", "include", "ssl")
}

// shareParts shares the names in a resolved folder that a venv or Python needs
// in order to run. A symlink among them is made anew, and not followed.
func (t *finder) shareParts(prefix string, names ...string) error {
	if slices.Contains(t.partlyShared, prefix) {
		return nil
	}
	t.partlyShared = append(t.partlyShared, prefix)
	t.Plan.Note("a program could have chosen " + prefix + ", so only its standard parts are shared; --ro shares it all")
	for _, name := range names {
		switch part := path.Join(prefix, name); t.Host.KindOf(part) {
		case unix.S_IFLNK:
			links := rootfs.LinksTo(part)
			t.links = append(t.links, links[:min(len(links), 1)]...)
		case unix.S_IFDIR, unix.S_IFREG:
			if err := t.share(part, ""); err != nil {
				return err
			}
		}
	}
	return nil
}

// resolvePyenvShim returns the program that a pyenv shim would run, or nothing if
// it would search on along PATH. Any other program is returned as it is.
func resolvePyenvShim(host *hostfs.Inspector, program string, checkVersionFile func(file string, versions []string)) string {
	root := path.Dir(path.Dir(program))
	if path.Base(path.Dir(program)) != "shims" || !host.Exists(root+"/versions") || !strings.Contains(host.ReadSmall(program), "pyenv") {
		return program
	}
	pick := func(versions []string) string {
		for _, version := range versions {
			if version == "system" {
				break
			}
			if name := installedVersion(host, root+"/versions", version); name != "" {
				if chosen := path.Join(root, "versions", name, "bin", path.Base(program)); host.IsProgram(chosen) {
					return chosen
				}
			}
		}
		return ""
	}
	if chosen := os.Getenv("PYENV_VERSION"); chosen != "" {
		return pick(strings.Split(chosen, ":"))
	}
	file, versions := root+"/version", mounts.PyenvVersions(host, root+"/version")
	if local := localVersionFile(host); local != "" {
		// A local file that agrees with the global setting changes nothing, so it need not be trusted.
		if wanted := mounts.PyenvVersions(host, local); pick(wanted) != pick(versions) {
			file, versions = local, wanted
		}
	}
	if len(versions) > 0 || file != root+"/version" {
		checkVersionFile(file, versions)
	}
	return pick(versions)
}

// localVersionFile returns the .python-version that is in force in the working folder, or nothing.
func localVersionFile(host *hostfs.Inspector) string {
	for dir, _ := os.Getwd(); path.IsAbs(dir); dir = path.Dir(dir) {
		if local := path.Join(dir, ".python-version"); host.Exists(local) {
			return local
		} else if dir == "/" {
			break
		}
	}
	return ""
}

// installedVersion returns the version of that name or else, as for 3.12, its latest release.
func installedVersion(host *hostfs.Inspector, dir, version string) (best string) {
	if slices.Contains(strings.Split(version, "/"), "..") || len(version) > unix.NAME_MAX || strings.Contains(version, "\x00") {
		return ""
	} else if host.Exists(path.Join(dir, version)) {
		return version
	}
	var latest []int
	entries, _ := host.List(hostfs.ResolveExisting(dir))
	for _, entry := range entries {
		rest, found := strings.CutPrefix(entry.Name, version+".")
		var numbers []int
		for part := range strings.SplitSeq(rest, ".") {
			number, err := strconv.Atoi(part)
			numbers, found = append(numbers, number), found && err == nil
		}
		if found && slices.Compare(numbers, latest) > 0 {
			best, latest = entry.Name, numbers
		}
	}
	return best
}
