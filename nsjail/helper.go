package nsjail

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/wire"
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

// runHelper makes a finished spec start one of jailctl's jobs in place of its program.
// Like an engine, the job gets no environment that an image or the caller chose.
func (s *spec) runHelper(helper, job string) error {
	s.spawn.Args, s.spawn.Env = append([]string{wire.EngineProgram}, helperArgs(job)...), []string{"GOMAXPROCS=2"}
	readable := wire.EngineDir
	if s.setup.Bare {
		// Root's program runs as a user who may be unable to walk the path, so the caller made jailctl PID 1.
		s.spawn.Args[0], readable = ownProgram, helper
	} else if err := s.lendHelper(helper); err != nil {
		return err
	}
	if s.setup.Landlock != nil {
		s.setup.Landlock.Rules = append(s.setup.Landlock.Rules, landlock.Rule{Path: readable, Access: landlock.Read})
	}
	return nil
}

// lendHelper shows jailctl in the sandbox. In an image, a jailctl that is not static brings
// the host's loader and libraries: the image may lack them, and its own could forge the answer.
func (s *spec) lendHelper(helper string) error {
	if slices.ContainsFunc(s.setup.Root.Entries, func(entry rootfs.Entry) bool { return rootfs.Within(entry.Path, wire.EngineDir) }) {
		return errors.New(wire.EngineDir + " is kept for jailctl; give the share another place with SRC:DST")
	}
	if err := s.lendEngine(helper, wire.EngineProgram); err != nil || s.policy.Image == "" {
		return err
	}
	answer, err := s.cmd.askHelper("list jailctl's libraries", nil, "libraries")
	if err != nil {
		return err
	}
	var libraries []string
	if err := json.Unmarshal(answer, &libraries); err != nil || len(libraries) == 0 {
		return err
	}
	places := make([]string, len(libraries))
	for i, library := range libraries {
		places[i] = wire.EngineDir + "/lib/" + path.Base(library)
		if err := s.lendEngine(library, places[i]); err != nil {
			return err
		}
	}
	// A preloaded library answers to its soname, so the loader searches for none; see ld.so(8).
	s.spawn.Args = slices.Insert(s.spawn.Args, 0, places[0])
	s.spawn.Env = append(s.spawn.Env, "LD_PRELOAD="+strings.Join(places[1:], ":"))
	s.setup.Root.Entries = slices.Insert(s.setup.Root.Entries, 0, rootfs.Entry{Kind: rootfs.File, Path: "/etc/ld.so.preload"})
	return nil
}
