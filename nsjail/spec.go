package nsjail

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/nofile"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
)

// The sandbox as the program sees it.
const (
	userName = "sandbox"
	userID   = 1000
	workDir  = "/sandbox"
	homeDir  = "/home/sandbox"
)

// A spec is a Cmd checked and spelled out. Making one changes nothing on the host.
type spec struct {
	cmd    *Cmd
	policy *Policy
	limits Limits
	setup  wire.Setup
	spawn  wire.Spawn

	identity identity
	profile  string // the seccomp profile's name
	// shares are the entries that come from the caller, outermost first.
	shares   []rootfs.Entry
	files    files
	guards   guards
	gateway  *gateway // nil with no network
	warnings []string
	// toolPath are folders that come first on PATH.
	toolPath []string
	// unconfined and notes are lines for Layers.Unconfined and for Plan.
	unconfined, notes []string

	// Features join a run here, and through run.atEnd and run.atClose.
	open      func(*run) (room, error)
	onPrepare []hook // PID 1 is loading; setup and spawn may still change
	onReady   []hook // the room is built; spawn may still change
	// answer, if set, gets each seccomp notification first, and reports whether it took it.
	answer func(r *run, listener int) bool
}

type hook func(*run) error

// resolve turns a Cmd into a spec. Each step builds on those before it.
func resolve(cmd *Cmd) (*spec, error) {
	s := &spec{cmd: cmd, policy: &cmd.Policy, open: openRoom}
	for _, step := range []func() error{
		s.checkCommand,
		s.checkLayers,
		s.checkLevel,
		s.resolveLimits,
		s.resolveIdentity,
		s.resolveAudit,
		s.resolveShares,
		s.refusePlantedLinks,
		s.resolveWorkspace,
		s.resolveTools,
		s.resolveRoot,
		s.resolveDir,
		s.resolveEnv,
		s.resolveImage,
		s.resolveSecrets,
		s.protectLaunchers,
		s.protectRules,
		s.resolveFiles,
		s.resolveNetwork,
		s.resolveScan,
		s.resolveSeccomp,
		s.resolveTrace,
		s.resolveIsolation,
		s.resolveLandlock,
		s.resolveBare,
		s.protectLog,
		s.resolveSession,
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *spec) checkCommand() error {
	if len(s.cmd.Args) == 0 {
		return errors.New("no command to run")
	}
	for _, word := range slices.Concat(s.cmd.Args, s.policy.Env, []string{s.policy.Dir}) {
		if strings.Contains(word, "\x00") {
			return errors.New("an argument, variable or folder holds a NUL byte, which Linux cannot pass on")
		}
	}
	s.spawn.Args = s.cmd.Args
	s.spawn.OpenFiles = nofile.Soft
	return nil
}

func (s *spec) checkLayers() error {
	for _, layer := range slices.Concat(s.policy.Without, s.policy.Require) {
		if !slices.Contains([]Layer{Namespaces, Landlock, Seccomp, Cgroup}, layer) {
			return fmt.Errorf("there is no layer %q; the layers are namespaces, landlock, seccomp and cgroup", layer)
		}
		if s.waives(layer) && slices.Contains(s.policy.Require, layer) {
			return fmt.Errorf("--without %s contradicts --require %[1]s; drop one", layer)
		}
	}
	if s.waives(Namespaces) {
		s.setup.Bare = true
		return s.checkBare()
	}
	return nil
}

func (s *spec) waives(layer Layer) bool { return slices.Contains(s.policy.Without, layer) }

// resolveRoot lists everything that the program will see.
func (s *spec) resolveRoot() error {
	var entries []rootfs.Entry
	if s.policy.Image == "" {
		entries = rootfs.HostSystem()
	}
	entries = slices.Concat(entries, identityFiles(s.setup.ID), rootfs.KernelFiles())
	for _, dir := range []string{workDir, "/tmp", "/dev/shm", homeDir} {
		entries = append(entries, rootfs.Entry{Kind: rootfs.Scratch, Path: dir, Dir: true, Writable: true, OnDisk: dir == workDir && s.inputsOnDisk()})
	}
	s.setup.Root = rootfs.Plan{Entries: append(entries, s.shares...), ScratchBytes: s.limits.DiskBytes}
	s.setup.Hostname = userName
	return nil
}

func (s *spec) resolveDir() error {
	s.spawn.Dir = workDir
	if cwd, err := os.Getwd(); err == nil && len(s.shares) > 0 {
		if source, err := rootfs.Resolve(cwd); err == nil {
			if shown := s.shownAt(source.Path); len(shown) > 0 {
				s.spawn.Dir = shown[len(shown)-1]
			}
		}
	}
	if path.IsAbs(s.policy.Dir) {
		s.spawn.Dir = "/"
	}
	s.spawn.Dir = path.Join(s.spawn.Dir, s.policy.Dir)
	return nil
}

// resolveLandlock allows what the mounts allow and no more, so that either
// holds without the other.
func (s *spec) resolveLandlock() error {
	if s.waives(Landlock) {
		return nil
	}
	rules := []landlock.Rule{{Path: "/", Access: landlock.List}, {Path: "/etc", Access: landlock.Read}}
	if root := s.setup.Root; root.Upper.Path != "" {
		rules[0].Access = landlock.Write
	} else if root.Base.Path != "" {
		rules[0].Access = landlock.Read
	}
	for _, entry := range s.setup.Root.Entries {
		covered := !entry.Writable && rootfs.Within(entry.Path, "/etc")
		if !covered && entry.Kind != rootfs.Link && entry.Kind != rootfs.Pin && entry.Kind != rootfs.Mask {
			rules = append(rules, landlock.Rule{Path: entry.Path, Access: accessTo(entry)})
		}
	}
	s.setup.Landlock = &landlock.Policy{Rules: rules}
	return nil
}

func accessTo(entry rootfs.Entry) landlock.Access {
	switch {
	case entry.Kind == rootfs.Device, entry.Kind == rootfs.Terminals:
		return landlock.Device
	case entry.Writable:
		return landlock.Write
	}
	return landlock.Read
}
