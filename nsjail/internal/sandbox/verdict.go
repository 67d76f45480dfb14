package sandbox

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
)

// Ended begins the Exit of a process from PID 1's last report, or from the error that took its place.
func (s *Stopper) Ended(exited *wire.Exited, lost error) *Exit {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.over = true
	if s.backstop != nil {
		s.backstop.Stop()
	}
	if lost != nil {
		exited = &wire.Exited{Status: unix.WaitStatus(unix.SIGKILL)}
	}
	return &Exit{Exited: *exited, Lost: lost, At: time.Now(), Reason: s.reason}
}

// Judge names the true cause of a process's end, and every limit that it met.
func Judge(exit *Exit, limits plan.Limits, record Record) Verdict {
	v := Verdict{Status: Exited, ExitCode: exit.Status.ExitStatus()}
	if signal := exit.Status.Signal(); exit.Status.Signaled() {
		v = Verdict{Status: Signaled, ExitCode: ExitSignal + int(signal), Signal: cmp.Or(unix.SignalName(signal), "SIG"+strconv.Itoa(int(signal)))}
	}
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
	case exit.Truncated && !limits.Truncate:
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
	for name, hit := range map[string]bool{
		plan.LimitMemory:  exit.Usage.MemoryKills > 0 || v.Status == Memory,
		plan.LimitPids:    exit.Usage.PidsHit,
		plan.LimitDisk:    exit.DiskFull || record.DiskExceeded || v.Status == Disk,
		plan.LimitTimeout: v.Status == Timeout,
		plan.LimitCPUTime: v.Status == CPUTime || limits.CPUTime > 0 && exit.Usage.CPUTime >= limits.CPUTime,
		plan.LimitOutput:  exit.Truncated,
	} {
		if hit {
			v.LimitsHit = append(v.LimitsHit, name)
		}
	}
	slices.Sort(v.LimitsHit)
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
