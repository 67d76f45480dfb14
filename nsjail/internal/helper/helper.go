// Package helper finds and asks jailctl, which does the jobs that need heavy libraries.
package helper

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
)

// The programs' names, and the path that leads to the running one.
const (
	LauncherName = "jail"
	Name         = "jailctl"
	Self         = "/proc/self/exe"
)

// Programs are the paths of jail and jailctl as the caller gave them. Either may be empty.
type Programs struct {
	Launcher, Helper string
	// Secrets are as in the policy. jailctl does not inherit their variables.
	Secrets []string
}

// Environment is this process's, less the secrets.
func (p Programs) Environment() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.ContainsFunc(p.Secrets, func(secret string) bool { return strings.HasPrefix(secret, name+"@") })
	})
}

// Find returns jailctl's resolved path. It never searches PATH, where a
// sandboxed program may have put one. flag is what needs it, for the error.
func (p Programs) Find(flag string) (string, error) {
	name := p.Helper
	if name == "" {
		launcher, err := rootfs.Resolve(cmp.Or(p.Launcher, Self))
		if err != nil {
			return "", err
		}
		name = path.Join(path.Dir(launcher.Path), Name)
	}
	helper, err := rootfs.Resolve(name)
	if err != nil {
		return "", fmt.Errorf("%s needs jailctl, and there is none at %s; install both programs side by side (make install), or set Cmd.Helper", flag, name)
	}
	return helper.Path, nil
}

// Args are the arguments that start one of jailctl's internal jobs.
// jailctl refuses a version that is not its own.
func Args(job string, args ...string) []string {
	return append([]string{"internal", wire.Version, job}, args...)
}

// Ask runs an internal job to its end, unconfined, and returns what it printed.
func (p Programs) Ask(flag string, input []byte, job string, args ...string) ([]byte, error) {
	helper, err := p.Find(flag)
	if err != nil {
		return nil, err
	}
	asked := &exec.Cmd{Path: helper, Args: append([]string{helper}, Args(job, args...)...), Env: p.Environment(), Stdin: bytes.NewReader(input)}
	answer, err := asked.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && len(exit.Stderr) > 0 {
		err = errors.New(strings.TrimPrefix(strings.TrimSpace(string(exit.Stderr)), Name+": "))
	}
	if err != nil {
		return answer, fmt.Errorf("%s: %w", flag, err)
	}
	return answer, nil
}
