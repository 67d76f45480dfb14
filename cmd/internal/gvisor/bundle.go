package gvisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/engine"
)

const (
	runsc     = engine.Dir + "/runsc"
	bundleDir = engine.Scratch
	rootDir   = bundleDir + "/root"
	initPath  = engine.Dir + "/init"
)

// Launch writes the OCI bundle and executes runsc. The arguments are the
// program's limit on open files, and then the bundle's mounts.
func Launch(args []string) error {
	var openFiles unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &openFiles); err != nil || len(args) == 0 {
		return errors.New("this job is started by jail --isolation gvisor")
	}
	soft, _ := strconv.ParseUint(args[0], 10, 64)
	openFiles.Cur = min(max(soft, channelFD+1), openFiles.Max)
	if err := mountRoot(); err != nil {
		return fmt.Errorf("mount the bundle's root: %w", err)
	}
	hostname, _ := os.Hostname()
	config, err := json.Marshal(bundle(hostname, openFiles, args[1:]))
	if err == nil {
		err = os.WriteFile(bundleDir+"/config.json", config, 0o600)
	}
	if err != nil {
		return fmt.Errorf("write the bundle: %w", err)
	}
	// With no --platform, runsc takes the best that it has which needs no device.
	err = unix.Exec(runsc, []string{
		"runsc", "--rootless", "--network=none", "--ignore-cgroups", "--overlay2=none", "--root=" + bundleDir + "/state",
		"run", "--bundle=" + bundleDir, "sandbox",
	}, nil)
	return fmt.Errorf("execute runsc: %w", err)
}

// mountRoot makes a view of the room in which runsc's file server reaches
// neither the room's processes and devices, nor runsc and its state.
func mountRoot() error {
	tmpfs := func(dir string) error {
		return unix.Mount("engine", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755,size=1m,nr_inodes=1k")
	}
	for _, step := range []func() error{
		func() error { return tmpfs(bundleDir) }, // so that it takes nothing of --disk
		func() error { return os.Mkdir(rootDir, 0o755) },
		func() error { return unix.Mount("/", rootDir, "", unix.MS_BIND|unix.MS_REC, "") },
		func() error { return tmpfs(rootDir + "/proc") },
		func() error { return tmpfs(rootDir + "/dev") },
		func() error { return tmpfs(rootDir + engine.Dir) },
		func() error { return os.WriteFile(rootDir+initPath, initProgram(), 0o700) },
		func() error {
			return unix.MountSetattr(unix.AT_FDCWD, rootDir+engine.Dir, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
		},
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// bundle marks nothing read-only: the room's own mounts see to that, on the host.
func bundle(hostname string, openFiles unix.Rlimit, mounts []string) *specs.Spec {
	// Init needs these to execute, and to start and signal a program of another user.
	capabilities := []string{"CAP_SETUID", "CAP_SETGID", "CAP_SETFCAP", "CAP_CHOWN", "CAP_KILL", "CAP_SYS_PTRACE", "CAP_DAC_OVERRIDE"}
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
			User:            specs.User{UID: initUser},
			Capabilities: &specs.LinuxCapabilities{
				Bounding: capabilities, Effective: capabilities, Permitted: capabilities, Inheritable: capabilities, Ambient: capabilities,
			},
		},
		Linux: &specs.Linux{},
	}
	for _, place := range mounts {
		spec.Mounts = append(spec.Mounts, specs.Mount{Type: "bind", Source: place, Destination: place, Options: []string{"rbind"}})
	}
	return spec
}
