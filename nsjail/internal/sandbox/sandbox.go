// Package sandbox says what a sandbox and its processes can do, records what
// happens in them, and judges how a process ended.
//
// A one-shot run is a sandbox with one process. A session is a sandbox that is
// kept, and starts any number.
package sandbox

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/seccomp"
)

// A Starter starts processes in a sandbox, which another process may own.
type Starter interface {
	// Start asks for a process, and does not wait. [Process.Started] must follow.
	Start(*plan.Process, Streams, *Recorder) (Process, error)
}

// A Sandbox is one that this process owns. PID 1 may still be building it.
type Sandbox interface {
	Starter
	// Ready waits until it is built, and calls attach. It returns the warnings
	// that hold for each of its programs.
	Ready(ctx context.Context, attach func(Interior) error) (warnings []string, err error)
	// Close frees what is left once every process is dead.
	Close()
}

// An Interior is the host's reach into a built sandbox.
type Interior interface {
	// Stage is the tmpfs that holds the scratch space, and Listeners are where
	// outbound connections arrive. Each is nil unless the plan asks for it.
	Stage() *os.File
	Listeners() *wire.NetworkReady
	// Scratch is the folder in which rootfs.ScratchPath finds a place: the stage, unless the scratch space is on disk.
	Scratch() *os.File
	// Proc returns a reader of its /proc, for one goroutine.
	Proc() procfs.Reader
	// MemoryKills counts the processes that the memory limit has killed so far.
	MemoryKills() int64
	// Poll calls check for as long as there are processes, pausing as check says.
	Poll(check func() (pause time.Duration))
	// Stop ends the sandbox. StopProcesses spares it if it is a session, and reports whether it did.
	Stop(reason Status)
	StopProcesses(reason Status) (survives bool)
}

// A Process is a program with all that descends from it.
type Process interface {
	// Started waits until the program runs under every layer. If it fails, the program never ran.
	Started(context.Context) (Started, error)
	Signal(unix.Signal, wire.Target)
	// Stop kills it. The first reason that it is given reaches the [Exit].
	Stop(reason Status)
	// Wait returns once it has ended. It calls stopped each time that a signal stops the program.
	Wait(stopped func()) *Exit
}

// A Drainer is a process in a session, where a background process may hold its output open for good.
type Drainer interface {
	// Drain takes such an output and discards the rest of it, so that its writer gets no SIGPIPE.
	Drain(output *os.File)
}

// Streams are the descriptors that a program starts with.
type Streams struct {
	Files    [3]*os.File
	Terminal *wire.Terminal
	// CopiedBytes is the size of a copy of stdin, which is the supervisor's memory and not the program's.
	CopiedBytes int64
}

// Started describes a running program.
type Started struct {
	// Master is the other side of its terminal, if it has one.
	Master *os.File
	Layers Layers
	// Lacks names the cgroup controllers that substitutes stand in for.
	Lacks []string
	// Boot is how long [Process.Started] waited for a guest, which is not the program's time.
	Boot time.Duration
}

// Layers are the protections that are in force.
type Layers struct {
	Isolation   string
	Namespaces  []string
	LandlockABI int
	Seccomp     string
	Cgroup      string
	VMM         string
	Unconfined  []string
}

// An Attachment works beside a sandbox, and cannot change its plan.
// Attachments are opened in order, and finished in the reverse order.
type Attachment interface {
	// Open runs while PID 1 loads.
	Open(*Handles, *Recorder) error
	// Finish runs once every process is dead, even if Open failed. The Exit is nil if no program ran.
	Finish(*Exit)
}

// An Attacher is an attachment that needs the built sandbox before any program runs.
type Attacher interface {
	Attach(context.Context, Interior) error
}

// An Observer is an attachment that adds to the outcome of each command of a session.
type Observer interface {
	CommandEnded(*Exit, *Recorder)
}

// Handles are what attachments give a backend besides the plan.
type Handles struct {
	// Layers is the host folder for the upper layers, where those are not on the stage.
	Layers *os.File
	// CutLog is told of the files that were open for writing when processes were killed.
	CutLog *os.File
	// Watch is told of each path that the program looks up.
	Watch func(seccomp.Lookup)
}

var ErrSessionEnded = errors.New("the session has ended; start another")

// Status is why a run ended. The values are those of nsjail.Status.
type Status string

const (
	Exited    Status = "exited"
	Signaled  Status = "signaled"
	Timeout   Status = "timeout"
	CPUTime   Status = "cpu_time"
	Memory    Status = "memory"
	OutputCap Status = "output"
	Disk      Status = "disk"
	Cancelled Status = "cancelled"
	Trapped   Status = "trap"
	Failed    Status = "error"
)

// Exit statuses besides the program's own, as timeout(1) and the shell have them.
const (
	ExitTime      = 124
	ExitRefused   = 125
	ExitCannotRun = 126
	ExitNotFound  = 127
	ExitSignal    = 128
	ExitTrap      = ExitSignal + int(unix.SIGABRT)
	ExitKilled    = ExitSignal + int(unix.SIGKILL)
)

// An Exit is every fact about a process's end. [Judge] decides what they mean.
type Exit struct {
	// Exited is PID 1's report, or a SIGKILL if Lost says why there was none.
	wire.Exited
	Lost  error
	Usage Usage
	At    time.Time
	// Reason is the first that was given to [Process.Stop], if any.
	Reason Status
	// Cancelled is the cause of the context's end, if it has ended.
	Cancelled error

	// Truncated says that output passed its cap, and Stalled that the caller
	// did not take the last of it in time. OutputErr says why some was lost.
	Truncated, Stalled bool
	OutputErr          error

	// These come from an engine: what a WebAssembly module did, that we killed
	// it at the memory limit, and how it failed.
	Trap        string
	OutOfMemory bool
	EngineErr   error
}

// Usage is what a process consumed.
type Usage struct {
	CPUTime                time.Duration
	PeakBytes, MemoryKills int64
	PidsHit                bool
}

// A Verdict is how a run ended.
type Verdict struct {
	Status       Status
	ExitCode     int
	Signal, Trap string
	LimitsHit    []string
	// Err is set when Status is Failed or Cancelled.
	Err error
}

// An ExecError is a program that could not be executed, in a sandbox that was sound.
type ExecError struct{ Err error }

func (e *ExecError) Error() string { return e.Err.Error() }
func (e *ExecError) Unwrap() error { return e.Err }

// Fail returns the verdict as that of a run that the sandbox failed.
func (v Verdict) Fail(err error) Verdict {
	v.Status, v.ExitCode, v.Err = Failed, ExitRefused, err
	if isExec := errors.As(err, new(*ExecError)); isExec && errors.Is(err, os.ErrNotExist) {
		v.ExitCode = ExitNotFound
	} else if isExec {
		v.ExitCode = ExitCannotRun
	}
	return v
}
