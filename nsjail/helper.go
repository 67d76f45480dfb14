package nsjail

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"strings"

	"github.com/jail/jail/rootfs"
)

// helperPath finds jailctl. flag is what needs it, for the error.
func (c *Cmd) helperPath(flag string) (string, error) {
	name := c.Helper
	if name == "" {
		launcher, err := rootfs.Resolve(cmp.Or(c.Launcher, ownProgram))
		if err != nil {
			return "", err
		}
		name = path.Join(path.Dir(launcher.Path), helperName)
	}
	helper, err := rootfs.Resolve(name)
	if err != nil {
		return "", fmt.Errorf("%s needs jailctl, and there is none at %s; install both programs side by side (make install), or set Cmd.Helper", flag, name)
	}
	return helper.Path, nil
}

// helperArgs are the arguments that start one of jailctl's internal jobs.
// jailctl refuses a version that is not its own.
func helperArgs(job string, args ...string) []string {
	return append([]string{"internal", Version, job}, args...)
}

// askHelper runs an internal job to its end, unconfined, and returns what it printed.
func (c *Cmd) askHelper(flag string, input []byte, job string, args ...string) ([]byte, error) {
	helper, err := c.helperPath(flag)
	if err != nil {
		return nil, err
	}
	asked := &exec.Cmd{Path: helper, Args: append([]string{helper}, helperArgs(job, args...)...), Env: os.Environ(), Stdin: bytes.NewReader(input)}
	answer, err := asked.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && len(exit.Stderr) > 0 {
		err = errors.New(strings.TrimPrefix(strings.TrimSpace(string(exit.Stderr)), helperName+": "))
	}
	if err != nil {
		return answer, fmt.Errorf("%s: %w", flag, err)
	}
	return answer, nil
}
