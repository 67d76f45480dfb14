package sandbox

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// Status is why a run ended. The values are those of nsjail.Status.
type Status string

// The ways a run can end.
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

// Fail turns the verdict into that of a run that the sandbox failed.
func (v *Verdict) Fail(err error) {
	v.Status, v.ExitCode, v.Err = Failed, ExitRefused, err
	if _, ok := errors.AsType[*ExecError](err); ok {
		v.ExitCode = ExitCannotRun
		if errors.Is(err, os.ErrNotExist) {
			v.ExitCode = ExitNotFound
		}
	}
}
