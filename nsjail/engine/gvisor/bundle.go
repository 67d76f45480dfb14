package gvisor

import (
	"maps"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

const (
	bundleDir = wire.EngineScratch
	rootDir   = bundleDir + "/root"
	initPath  = wire.EngineDir + "/init"
)

// initCapabilities let Init start, signal and trace a program of another user.
var initCapabilities = map[string]int{
	"CAP_CHOWN":        unix.CAP_CHOWN,
	"CAP_DAC_OVERRIDE": unix.CAP_DAC_OVERRIDE,
	"CAP_KILL":         unix.CAP_KILL,
	"CAP_SETFCAP":      unix.CAP_SETFCAP,
	"CAP_SETGID":       unix.CAP_SETGID,
	"CAP_SETUID":       unix.CAP_SETUID,
	"CAP_SYS_PTRACE":   unix.CAP_SYS_PTRACE,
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
		spec.Mounts = append(spec.Mounts, specs.Mount{Type: "bind", Source: place, Destination: place, Options: []string{"rbind"}})
	}
	return spec
}
