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
