package sandbox

import (
	"cmp"
	"errors"

	"github.com/jail/jail/nsjail/internal/plan"
)

// withCause names the limit or event, if any, that lies behind the wait status.
func (v Verdict) withCause(exit *Exit, limits plan.Limits) Verdict {
	// A shell whose child was killed exits 137 itself, so that counts as killed.
	killed, reason := v.ExitCode == ExitKilled, exit.Reason
	if exit.Stalled && exit.Cancelled == nil {
		reason = cmp.Or(reason, Timeout)
	} else if reason == Timeout && !killed && !exit.TimedOut && exit.Lasted < limits.Timeout {
		reason = "" // a supervisor that was stopped or starved heard late of a program that ended in time
	}
	switch {
	case reason == Timeout, reason == CPUTime:
		v.Status, v.ExitCode = reason, ExitTime
	case reason == Cancelled, reason == Disk:
		v.Status, v.ExitCode = reason, ExitKilled
	case exit.Truncated:
		v.Status, v.ExitCode = OutputCap, ExitKilled
	case killed && exit.Cancelled != nil:
		v.Status = Cancelled
	case killed && exit.TimedOut:
		v.Status, v.ExitCode = Timeout, ExitTime
	case killed && exit.Usage.MemoryKills > 0, v.Status == Signaled && exit.OutOfMemory:
		v.Status = Memory
	case v.Status == Exited && exit.Trap != "":
		v.Status, v.ExitCode, v.Trap = Trapped, ExitTrap, exit.Trap
	}
	return v
}

// withError adds the error of a run that was cancelled, or that the sandbox failed.
func (v Verdict) withError(exit *Exit, record Record) Verdict {
	switch {
	case v.Status == Cancelled:
		v.Err = exit.Cancelled
	case exit.Lost != nil && exit.Reason == "" && exit.Cancelled == nil: // otherwise we killed PID 1 ourselves
		v = v.Fail(exit.Lost)
	case exit.OutputErr != nil:
		v = v.Fail(exit.OutputErr)
	case exit.EngineErr != nil && v.Status == Signaled: // otherwise a limit killed a part of the engine
		v.Signal = ""
		v = v.Fail(exit.EngineErr)
	}
	if record.Err != nil {
		v = v.Fail(errors.Join(v.Err, record.Err))
	}
	return v
}

// WarnOfEnd tells the caller what a stalled reader or a suspension has cost.
func (r *Recorder) WarnOfEnd(exit *Exit) {
	if exit.Stalled && exit.Cancelled == nil {
		r.Warn("nobody read the last of the program's output within the time limit, so it was dropped")
	}
	if exit.RanOn {
		r.Warn("the program was killed, because it ran on while jail was suspended and could not keep its limits")
	}
}
