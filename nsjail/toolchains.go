package nsjail

import (
	"cmp"
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
)

const maxVersionFile = 4096

// pastPyenvShim returns the program that a pyenv shim would run, or nothing if
// it would search on along PATH. Any other program is returned as it is.
func (i *inspector) pastPyenvShim(program string, obeyed func(file string, versions []string)) string {
	root := path.Dir(path.Dir(program))
	if path.Base(path.Dir(program)) != "shims" || !i.exists(root+"/versions") || !strings.Contains(i.readSmall(program), "pyenv") {
		return program
	}
	pick := func(versions []string) string {
		for _, version := range versions {
			if version == "system" {
				break
			}
			if name := i.installedVersion(root+"/versions", version); name != "" {
				if chosen := path.Join(root, "versions", name, "bin", path.Base(program)); i.isProgram(chosen) {
					return chosen
				}
			}
		}
		return ""
	}
	if chosen := os.Getenv("PYENV_VERSION"); chosen != "" {
		return pick(strings.Split(chosen, ":"))
	}
	file, versions := root+"/version", i.versionsIn(root+"/version")
	if local := i.localVersionFile(); local != "" {
		// It chooses nothing if it agrees with the global setting.
		if wanted := i.versionsIn(local); pick(wanted) != pick(versions) {
			file, versions = local, wanted
		}
	}
	if len(versions) > 0 || file != root+"/version" {
		obeyed(file, versions)
	}
	return pick(versions)
}

// localVersionFile returns the .python-version that is in force in the working folder, or nothing.
func (i *inspector) localVersionFile() string {
	for dir, _ := os.Getwd(); path.IsAbs(dir); dir = path.Dir(dir) {
		if local := path.Join(dir, ".python-version"); i.exists(local) {
			return local
		} else if dir == "/" {
			break
		}
	}
	return ""
}

// versionsIn lists the versions that one of pyenv's files names, best first.
func (i *inspector) versionsIn(file string) (versions []string) {
	text, _ := i.read(file, maxVersionFile)
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if words := strings.Fields(line); len(words) > 0 && words[0][0] != '#' {
			versions = append(versions, words[0])
		}
	}
	return versions
}

func versionsText(versions []string) string { return strings.Join(versions, " ") }

// installedVersion returns the version of that name or else, as for 3.12, its latest release.
func (i *inspector) installedVersion(dir, version string) (best string) {
	if slices.Contains(strings.Split(version, "/"), "..") || len(version) > unix.NAME_MAX || strings.Contains(version, "\x00") {
		return ""
	} else if i.exists(path.Join(dir, version)) {
		return version
	}
	var latest []int
	entries, _ := i.list(resolveLoosely(dir))
	for _, entry := range entries {
		rest, found := strings.CutPrefix(entry.name, version+".")
		var numbers []int
		for part := range strings.SplitSeq(rest, ".") {
			number, err := strconv.Atoi(part)
			numbers, found = append(numbers, number), found && err == nil
		}
		if found && slices.Compare(numbers, latest) > 0 {
			best, latest = entry.name, numbers
		}
	}
	return best
}

// isRustupProxy reports whether a file is rustup, under any of its names.
func isRustupProxy(file string) bool {
	proxy, _ := os.Stat(file)
	rustup, err := os.Stat(path.Dir(file) + "/rustup")
	return err == nil && os.SameFile(proxy, rustup)
}

// addRustup shares rustup's proxies and toolchains, so that it chooses inside
// as it does outside. Cargo's own home, with its tokens, stays behind.
func (t *toolFinder) addRustup(file, chooser string) error {
	home, err := rootfs.Resolve(cmp.Or(os.Getenv("RUSTUP_HOME"), os.Getenv("HOME")+"/.rustup"))
	if err != nil {
		return errors.New("it belongs to rustup, which has no toolchains in ~/.rustup; set RUSTUP_HOME")
	}
	t.setEnv("RUSTUP_HOME", home.Path)
	if toolchain := os.Getenv("RUSTUP_TOOLCHAIN"); toolchain != "" {
		t.setEnv("RUSTUP_TOOLCHAIN", toolchain)
	}
	return errors.Join(t.share(path.Dir(file), chooser), t.share(home.Path, chooser))
}
