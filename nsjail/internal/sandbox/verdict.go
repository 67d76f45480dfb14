package sandbox

import (
	"cmp"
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
	if v.ExitCode != 0 || exit.Reason != "" || exit.Stalled || exit.Truncated || exit.Trap != "" {
		v = v.withCause(exit, limits)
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
	if v.Status == Cancelled || cmp.Or(exit.Lost, exit.OutputErr, exit.EngineErr, record.Err) != nil {
		v = v.withError(exit, record)
	}
	return v
}
