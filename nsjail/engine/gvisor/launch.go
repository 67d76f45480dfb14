package gvisor

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/script"
)

const (
	bundleDir = wire.EngineScratch
	rootDir   = bundleDir + "/root"
	initPath  = wire.EngineDir + "/init"

	// maxLogBytes is what is kept of runsc's output.
	maxLogBytes = 4 << 10
	// logTimeout is how long a failing runsc has to say why.
	logTimeout = 2 * time.Second
	noReason   = "it gave no reason"
	// passedFD is where the launcher finds the socket that becomes runsc's stdin.
	passedFD = 3
	highFD   = 1023
)

// boot returns the socket to an Init that answers.
func boot(job wire.EngineJob) (guest, error) {
	// Without directfs, runsc's file server makes every change to a file. With it, gVisor's
	// kernel makes them, from another mount namespace, and Linux refuses to rename or
	// remove a mount point only within the caller's. A program could then move aside
	// a hidden file, or git's hooks.
	g, err := startRunsc(job, "--directfs=false")
	// A runsc that lacks the flag lacks the feature.
	if errors.Is(err, errInitGone) && strings.HasPrefix(g.log(), "flag provided but not defined: -directfs ") {
		return startRunsc(job)
	}
	return g, err
}

// startRunsc waits for Init's first answer. The launcher, which writes the bundle
// and becomes runsc, is Init's own loop run on the host: it starts far sooner
// than a Go program. It has a socket of its own, so no script for gVisor reaches it.
func startRunsc(job wire.EngineJob, flags ...string) (g guest, err error) {
	socket, initsEnd, err := wire.Pair("gVisor's init", wire.Blocking)
	if err != nil {
		return g, err
	}
	launcher, launchersEnd, err := wire.Pair("runsc's launcher", wire.Blocking)
	if err != nil {
		return g, err
	}
	defer launcher.Close()
	g = greet(socket)
	g.log, err = startLauncher(launchersEnd, initsEnd)
	wire.CloseAll(launchersEnd, initsEnd) // so that each socket ends when its process does
	if err != nil {
		return g, err
	}
	_, err = greet(launcher).run(func(s *script.Script) []script.Word {
		launch(s, job, flags)
		return nil
	})
	if !errors.Is(err, errInitGone) {
		return g, fmt.Errorf("start runsc: %w", err)
	}
	if _, err = g.call("greet init", unix.SYS_GETPID); err != nil {
		socket.Close()
	}
	return g, err
}

func startLauncher(socket, passed *os.File) (log func() string, err error) {
	input, log, err := openLog()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	const program = wire.EngineScratch + "/launcher"
	if err := os.WriteFile(program, initProgram(), 0o700); err != nil {
		return nil, fmt.Errorf("%w; raise --disk", err)
	}
	defer os.Remove(program)
	launcher := exec.Command(program)
	launcher.Stdin, launcher.Stdout, launcher.Stderr, launcher.ExtraFiles = socket, input, input, []*os.File{passed}
	// runsc must be root somewhere. Nested, it cannot undo the sandbox's mounts.
	launcher.SysProcAttr = &syscall.SysProcAttr{
		Setsid:      true,
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if err := launcher.Start(); err != nil {
		return nil, fmt.Errorf("create a nested user namespace for runsc: %w; jailctl doctor shows what this host offers", err)
	}
	return log, nil
}

// openLog returns a pipe, and a function that gives the start of what was written to it, as one line.
func openLog() (input *os.File, log func() string, err error) {
	output, input, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	printed := make(chan string, 1)
	go func() {
		text, _ := io.ReadAll(io.LimitReader(output, maxLogBytes))
		printed <- string(text)
		_, _ = io.Copy(io.Discard, output)
	}()
	return input, sync.OnceValue(func() string {
		var text string
		select {
		case text = <-printed:
		case <-time.After(logTimeout):
		}
		return cmp.Or(strings.Join(strings.Fields(text), " "), noReason)
	}), nil
}

// launch makes the bundle and executes runsc. The bundle's root is a view
// of the sandbox in which runsc's file server reaches neither its processes and
// devices, nor runsc and its state.
func launch(s *script.Script, job wire.EngineJob, flags []string) {
	const action = "make the bundle"
	tmpfs := func(dir string) {
		s.Call(fork.Doing(action), unix.SYS_MOUNT, "engine", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755,size=4m,nr_inodes=1k")
	}

	tmpfs(bundleDir) // so that it takes nothing of --disk
	s.Call(fork.Doing(action), unix.SYS_MKDIRAT, unix.AT_FDCWD, rootDir, 0o755)
	s.Call(fork.Doing(action), unix.SYS_MOUNT, "/", rootDir, 0, unix.MS_BIND|unix.MS_REC)
	tmpfs(rootDir + "/proc")
	tmpfs(rootDir + "/dev")
	tmpfs(rootDir + wire.EngineDir)
	writeFile(s, action, rootDir+initPath, initProgram(), unix.O_CREAT, 0o700)
	if job.NeedsAgent() {
		writeFile(s, action, rootDir+wire.EngineProgram, nil, unix.O_CREAT, 0o600)
		s.Call(fork.Doing(action), unix.SYS_MOUNT, wire.EngineProgram, rootDir+wire.EngineProgram, 0, unix.MS_BIND)
	}
	readOnly := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	s.Call(fork.Doing(action), unix.SYS_MOUNT_SETATTR, unix.AT_FDCWD, rootDir+wire.EngineDir, 0, readOnly, unix.MOUNT_ATTR_SIZE_VER0)

	var openFiles unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &openFiles)
	openFiles.Cur = min(max(job.OpenFiles, channelFD+1), openFiles.Max)
	hostname, _ := os.Hostname()
	config, _ := json.Marshal(bundle(hostname, openFiles, job.Mounts))
	writeFile(s, action, bundleDir+"/config.json", config, unix.O_CREAT, 0o600)

	// A process with threads waits milliseconds each time that its table of
	// descriptors grows. With one high descriptor, all of runsc's inherit a large table.
	s.Call(fork.Doing("enlarge the descriptor table"), unix.SYS_DUP3, 2, int(min(highFD, openFiles.Max-1)))
	s.Call(fork.Doing("pass the socket"), unix.SYS_DUP3, passedFD, 0)
	s.Call(fork.Doing("pass the socket"), unix.SYS_CLOSE, passedFD)
	if job.CloseFiles {
		flags = append(flags, "--dcache=0")
	}
	// By default gVisor takes itself for the root's only writer: it would keep writes
	// from a snapshot, and miss the files that the supervisor copies in or moves.
	if slices.Contains(job.Mounts, "/") {
		flags = append(flags, "--file-access=shared")
	}
	// With no --platform, runsc takes the best that it has which needs no device.
	s.Call(fork.Doing("execute it"), unix.SYS_EXECVE, wire.EngineRunsc, slices.Concat(
		[]string{"runsc", "--rootless", "--network=none", "--ignore-cgroups", "--overlay2=none", "--root=" + bundleDir + "/state"},
		flags, []string{"run", "--bundle=" + bundleDir, "sandbox"},
	), []string{})
}

// initCapabilities let Init and the agent start, signal and trace a program of another user, and make the gateway's sockets.
var initCapabilities = map[string]int{
	"CAP_CHOWN":            unix.CAP_CHOWN,
	"CAP_DAC_OVERRIDE":     unix.CAP_DAC_OVERRIDE,
	"CAP_KILL":             unix.CAP_KILL,
	"CAP_NET_ADMIN":        unix.CAP_NET_ADMIN,
	"CAP_NET_BIND_SERVICE": unix.CAP_NET_BIND_SERVICE,
	"CAP_SETFCAP":          unix.CAP_SETFCAP,
	"CAP_SETGID":           unix.CAP_SETGID,
	"CAP_SETUID":           unix.CAP_SETUID,
	"CAP_SYS_PTRACE":       unix.CAP_SYS_PTRACE,
	"CAP_SYS_RESOURCE":     unix.CAP_SYS_RESOURCE,
}

// bundle marks nothing read-only: the sandbox's own mounts see to that, on the host.
func bundle(hostname string, openFiles unix.Rlimit, mounts []string) *specs.Spec {
	capabilities := slices.Sorted(maps.Keys(initCapabilities))
	spec := &specs.Spec{
		Version:  "1.0.2",
		Hostname: hostname,
		Root:     &specs.Root{Path: rootDir},
		Process: &specs.Process{
			Args:            []string{initPath},
			Env:             []string{"HOME=/"},
			Cwd:             "/",
			NoNewPrivileges: true,
			Rlimits:         []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: openFiles.Cur, Hard: openFiles.Max}},
			Capabilities:    &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities},
		},
		Linux: &specs.Linux{},
	}
	for _, place := range mounts {
		// A root that is not cached shows the rest by itself, but runsc covers these two with its own.
		if !slices.Contains(mounts, "/") || place == "/tmp" || rootfs.Within(place, "/dev") {
			spec.Mounts = append(spec.Mounts, specs.Mount{Type: "bind", Source: place, Destination: place, Options: []string{"rbind"}})
		}
	}
	return spec
}
