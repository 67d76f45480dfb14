package gvisor

import (
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/engine"
)

const (
	bundleDir = engine.Scratch
	rootDir   = bundleDir + "/root"
	initPath  = engine.Dir + "/init"
)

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
