package nsjail

import (
	"cmp"
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/jail/jail/rootfs"
)

// pastPyenvShim returns the program that a pyenv shim would run, or nothing if
// it would search on along PATH. Any other program is returned as it is.
func pastPyenvShim(program string) string {
	root := path.Dir(path.Dir(program))
	if path.Base(path.Dir(program)) != "shims" || !exists(root+"/versions") || !strings.Contains(readSmall(program), "pyenv") {
		return program
	}
	for _, version := range pyenvVersions(root) {
		if version == "system" {
			break
		}
		if name := installedVersion(root+"/versions", version); name != "" {
			if chosen := path.Join(root, "versions", name, "bin", path.Base(program)); isProgram(chosen) {
				return chosen
			}
		}
	}
	return ""
}

// pyenvVersions lists the versions in force, best first.
func pyenvVersions(root string) (versions []string) {
	if chosen := os.Getenv("PYENV_VERSION"); chosen != "" {
		return strings.Split(chosen, ":")
	}
	file := root + "/version"
	for dir, _ := os.Getwd(); path.IsAbs(dir); dir = path.Dir(dir) {
		if local := path.Join(dir, ".python-version"); exists(local) {
			file = local
			break
		} else if dir == "/" {
			break
		}
	}
	for line := range strings.Lines(strings.TrimPrefix(readSmall(file), "\ufeff")) {
		if words := strings.Fields(line); len(words) > 0 && words[0][0] != '#' {
			versions = append(versions, words[0])
		}
	}
	return versions
}

// installedVersion returns the version of that name or else, as for 3.12, its latest release.
func installedVersion(dir, version string) (best string) {
	if slices.Contains(strings.Split(version, "/"), "..") {
		return ""
	} else if exists(path.Join(dir, version)) {
		return version
	}
	var latest []int
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		rest, found := strings.CutPrefix(entry.Name(), version+".")
		var numbers []int
		for part := range strings.SplitSeq(rest, ".") {
			number, err := strconv.Atoi(part)
			numbers, found = append(numbers, number), found && err == nil
		}
		if found && slices.Compare(numbers, latest) > 0 {
			best, latest = entry.Name(), numbers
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
func (t *toolFinder) addRustup(file string) error {
	home, err := rootfs.Resolve(cmp.Or(os.Getenv("RUSTUP_HOME"), os.Getenv("HOME")+"/.rustup"))
	if err != nil {
		return errors.New("it belongs to rustup, which has no toolchains in ~/.rustup; set RUSTUP_HOME")
	}
	t.setEnv("RUSTUP_HOME", home.Path)
	if toolchain := os.Getenv("RUSTUP_TOOLCHAIN"); toolchain != "" {
		t.setEnv("RUSTUP_TOOLCHAIN", toolchain)
	}
	return errors.Join(t.share(path.Dir(file)), t.share(home.Path))
}
