// Package plan is a policy, checked and spelled out as data.
//
// A [Builder] is edited while the policy is resolved, and then frozen. What
// PID 1 gets is the frozen [Plan] plus descriptors, and --plan prints the same value.
package plan

import (
	"time"

	"github.com/jail/jail/nsjail/internal/identity"
	"github.com/jail/jail/nsjail/internal/wire"
)

// The sandbox as the program sees it.
const (
	UserName = "sandbox"
	UserID   = 1000
	WorkDir  = "/sandbox"
	HomeDir  = "/home/sandbox"
	OutDir   = "/out"
	// StandardPath ends the program's PATH.
	StandardPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// A Plan is a sandbox and its program. Nothing changes one once it is frozen.
type Plan struct {
	Process
	// ID names the run, and Level its isolation.
	ID, Level string
	Identity  identity.Identity
	Setup     wire.Setup
	// Resident says that the sandbox is a session's. Process then has its commands' defaults.
	Resident bool
	// Engine is set where jailctl starts in the program's place, and runs the program.
	Engine *Engine
	// Cgroup is "v2", "v1" or "none". Lacks names the controllers that substitutes stand in for.
	Cgroup string
	Lacks  []string
	// RequireCgroup refuses the run where substitutes would be needed.
	RequireCgroup bool
	// WritesToHost says that there is a writable share.
	WritesToHost bool
	// AllowedCalls were added to the built-in profile.
	AllowedCalls []string
	// AsksSysinfo and AsksRename say that Spawn.FilterPrefix sends those calls to the listener, although the profile allows them.
	AsksSysinfo, AsksRename bool
	// BareScratch is the host folder that holds the scratch space where there are no namespaces.
	BareScratch string
	// Warnings and Unconfined reach the result. Notes are only printed.
	Warnings, Unconfined, Notes []string
}

// A Process is a program, with the filter and limits that are its own.
type Process struct {
	// Spawn holds no descriptors.
	Spawn wire.Spawn
	// Profile names the seccomp profile, or is "none".
	Profile string
	Limits  Limits
	// CallerEnv names the variables that the caller set. They may be secrets, and no default replaces them.
	CallerEnv []string
}

// An Engine is what an isolation level's engine needs besides the Process.
type Engine struct {
	Job wire.EngineJob
	// Tasks bounds the engine's own processes and threads on the host.
	Tasks int
	// MemoryBytes, if set, bounds the engine and its guest together.
	MemoryBytes int64
	// Boots says that the backend keeps the limit on CPU time, which leaves out the boot.
	Boots bool
}

// widen turns the program's limits into the host's.
func (e *Engine) widen(limits Limits) Limits {
	if limits.Pids > 0 {
		limits.Pids = min(e.Tasks, MaxPids)
	}
	if e.MemoryBytes > 0 {
		limits.MemoryBytes = e.MemoryBytes
	}
	if e.Boots {
		limits.CPUTime = 0
	}
	return limits
}

// Limits have their defaults filled in. Zero means none.
type Limits struct {
	MemoryBytes, DiskBytes int64
	CPUs                   float64
	Pids                   int
	Timeout, CPUTime       time.Duration
	// OutputBytes bounds each captured stream, and with CapsAllOutput the others too.
	OutputBytes   int64
	CapsAllOutput bool
	// Truncate keeps the head and tail of a stream that passes OutputBytes, and lets the program run on.
	Truncate bool
	// Disk says how DiskBytes is enforced.
	Disk Enforcement
}

// Enforcement says how a limit is kept.
type Enforcement string

const (
	ByKernel  Enforcement = "kernel"
	ByPolling Enforcement = "polled"
	ByNothing Enforcement = "none"
)

// The limits' names in a result.
const (
	LimitMemory  = "memory"
	LimitCPUs    = "cpus"
	LimitPids    = "pids"
	LimitDisk    = "disk"
	LimitTimeout = "timeout"
	LimitCPUTime = "cpu_time"
	LimitOutput  = "output"
)

// The controllers, as cgroup.Parent.Lacks names them.
const (
	MemoryController = "memory"
	CPUController    = "cpu"
	PidsController   = "pids"
)

// MaxPids is the kernel's PID_MAX_LIMIT.
const MaxPids = 1 << 22

// Namespaces are those that a sandbox has, unless they are waived.
var Namespaces = []string{"user", "pid", "mount", "net", "ipc", "uts", "cgroup"}

// A Builder is a plan that can still be edited.
type Builder struct {
	Plan
	// NoLandlock, NoSeccomp and NoCgroup say that those layers are waived.
	NoLandlock, NoSeccomp, NoCgroup bool
}
