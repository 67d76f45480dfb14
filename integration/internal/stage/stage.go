// Package stage puts the binaries where any user can run them, for tests and benchmarks.
package stage

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
)

// User is the uid and gid of the ordinary user that root runs things as. It needs no passwd entry.
const User = 1234

// Path is the PATH that commands get. It has only folders that a sandbox shows too, after
// $JAIL_TEST_RUNSC, which may name a public folder that holds another release of runsc.
var Path = strings.TrimPrefix(os.Getenv("JAIL_TEST_RUNSC")+":/usr/local/go/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", ":")

// LookPath finds a program in [Path]. It returns "" if there is none.
func LookPath(program string) string {
	if strings.Contains(program, "/") {
		return program
	}
	for _, dir := range filepath.SplitList(Path) {
		if file, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
			return file
		}
	}
	return ""
}

// TempDir makes a folder that every user can read, even where TMPDIR is private.
func TempDir(prefix string) (string, error) {
	for _, base := range []string{os.TempDir(), "/tmp", "/var/tmp"} {
		base, ok := public(base)
		if !ok {
			continue
		}
		if dir, err := os.MkdirTemp(base, prefix); err == nil {
			return dir, os.Chmod(dir, 0o755)
		}
	}
	return "", errors.New("found no temporary folder that every user can reach: set TMPDIR to one")
}

// public resolves path and says whether every user can enter or execute it.
func public(path string) (string, bool) {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", false
	}
	for p := path; p != "/"; p = filepath.Dir(p) {
		if info, err := os.Stat(p); err != nil || info.Mode()&0o001 == 0 {
			return "", false
		}
	}
	return path, true
}

// Binaries returns a public folder holding jail and jailctl. That is $JAIL_TEST_BIN if it is one.
// Otherwise they are copied, or built, into spare, which must be public.
func Binaries(spare string) (string, error) {
	given := os.Getenv("JAIL_TEST_BIN")
	if given == "" {
		return spare, build(spare)
	}
	if _, err := os.Stat(filepath.Join(given, "jail")); err != nil {
		return "", fmt.Errorf("JAIL_TEST_BIN: %w", err)
	}
	if jail, ok := public(filepath.Join(given, "jail")); ok {
		return filepath.Dir(jail), nil
	}
	for _, name := range []string{"jail", "jailctl"} {
		err := CopyProgram(filepath.Join(given, name), filepath.Join(spare, name))
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return "", err
		}
	}
	return spare, nil
}

// Entry is the linker flag with which the Makefile builds jail, so that PID 1 needs no Go runtime.
const Entry = "-E jail_entry"

// build compiles every command into dir, giving jailctl cgo and libseccomp if this program has them.
func build(dir string) error {
	root, err := ModuleRoot()
	if err != nil {
		return err
	}
	mains, err := filepath.Glob(filepath.Join(root, "cmd", "jail*"))
	if err != nil || len(mains) == 0 {
		return fmt.Errorf("found no commands in %s/cmd", root)
	}
	for _, main := range mains {
		name := filepath.Base(main)
		cgo, tags, link := "0", "", ""
		if name == "jail" {
			link = Entry
		} else if Cgo() {
			cgo = "1"
			if builtWith("-tags", "libseccomp") {
				tags = "libseccomp,netgo,osusergo"
			}
		}
		cmd := exec.Command("go", "build", "-tags", tags, "-ldflags", link, "-o", filepath.Join(dir, name), main)
		cmd.Dir = root
		cmd.Env = append(cmd.Environ(), "CGO_ENABLED="+cgo)
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("build %s: %w\n%s", name, err, out)
		}
		if err := os.Chmod(filepath.Join(dir, name), 0o755); err != nil {
			return err
		}
	}
	return nil
}

// Cgo reports whether this program was built with cgo, which Go uses where it finds a C compiler.
func Cgo() bool { return builtWith("CGO_ENABLED", "1") }

func builtWith(setting, value string) bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.ContainsFunc(info.Settings, func(s debug.BuildSetting) bool {
		return s.Key == setting && slices.Contains(strings.Split(s.Value, ","), value)
	})
}

// ModuleRoot returns the top of the checkout that holds the working folder.
func ModuleRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working folder is outside the checkout")
}

// CopyProgram copies the file from to a new one that every user can run.
func CopyProgram(from, to string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return WriteFile(to, data, 0o755)
}

// WriteFile is [os.WriteFile] with an exact mode, and safe for a file about to be executed:
// a fork in another goroutine would hold it open for writing, and exec would give ETXTBSY.
func WriteFile(path string, data []byte, mode os.FileMode) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(path, data, mode); err != nil {
		return err
	}
	return os.Chmod(path, mode)
}
