package nsjail

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/wire"
)

// Exit statuses besides the program's own.
const (
	exitTime      = 124
	exitRefused   = 125
	exitCannotRun = 126
	exitNotFound  = 127
	exitSignal    = 128
	exitKilled    = exitSignal + int(unix.SIGKILL)
)

// killGrace is how long PID 1 has to end everything and report, before it is killed too.
const killGrace = 5 * time.Second

// ending is the first reason for which the supervisor ended a run.
type ending struct {
	sync.Mutex
	status   Status
	backstop *time.Timer
}

// end kills every process, and records why unless the run was already ending.
func (r *run) end(status Status) {
	r.ending.Lock()
	defer r.ending.Unlock()
	if r.ending.status == "" && r.running.Load() {
		r.ending.status = status
		r.ending.backstop = time.AfterFunc(killGrace, r.room.kill)
		r.room.signal(unix.SIGKILL, wire.Everyone)
	}
}

// supervise follows a running program to its result.
func (r *run) supervise() {
	stopCancel := context.AfterFunc(r.ctx, func() { r.end(StatusCancelled) })
	if r.spawn.Timeout > 0 {
		timeout := time.AfterFunc(r.spawn.Timeout-time.Since(r.began), func() { r.end(StatusTimeout) })
		defer timeout.Stop()
	}
	if !r.spawn.Resident { // a session has its own, which its commands wake
		r.limiter.polling = r.limiter.poll(func() { r.end(StatusCPUTime) })
	}

	exited, err := r.awaitExit()
	r.result.WallMS = milliseconds(time.Since(r.began))
	r.ending.Lock()
	r.running.Store(false)
	if r.ending.backstop != nil {
		r.ending.backstop.Stop()
	}
	r.ending.Unlock()
	stopCancel()
	r.limiter.polling.stop()
	if err == nil {
		// A session's PID 1 may be in its cgroup, which cannot be removed until it has gone.
		if wait := r.room.release(); r.spawn.Resident {
			wait()
		} else {
			r.closers = slices.Insert(r.closers, 0, wait)
		}
	} else {
		r.room.destroy()
		if r.files.cuts != nil {
			r.files.cuts.look(true)
		}
		exited = &wire.Exited{Status: unix.WaitStatus(unix.SIGKILL)}
	}
	if r.ending.status != "" || r.ctx.Err() != nil {
		err = nil // we killed PID 1 ourselves
	}

	stalled, lost := r.finishStreams()
	if err == nil {
		err = lost
	}
	if stalled && r.ctx.Err() == nil {
		r.ending.status, exited.TimedOut = cmp.Or(r.ending.status, StatusTimeout), true
		r.report("nobody read the last of the program's output within the time limit, so it was dropped")
	}
	if exited.RanOn {
		r.report("the program was killed, because it ran on while jail was suspended and could not keep its limits")
	}
	r.conclude(exited, r.limiter.usage(exited))
	if r.result.Status == StatusCancelled {
		r.err = context.Cause(r.ctx)
	} else if r.err = err; err != nil {
		r.result.fail(err)
	}
	if caveat := landlock.Caveat(r.result.Layers.LandlockABI); caveat != "" && r.result.Status == StatusExited && r.result.ExitCode != 0 {
		r.report(caveat)
	}
	// Last of all, since it may end the caller.
	r.closers = slices.Insert(r.closers, 0, func() { r.streams.terminal.passInterrupt(&r.result) })
	r.close()
}

// finishStreams waits for the caller to take the output, for no longer than the time limit.
func (r *run) finishStreams() (stalled bool, err error) {
	ctx := r.ctx
	if r.spawn.Timeout > 0 {
		var cancel func()
		ctx, cancel = context.WithDeadline(ctx, r.began.Add(r.spawn.Timeout))
		defer cancel()
	}
	return r.streams.finish(ctx, &r.result)
}

func (r *run) awaitExit() (*wire.Exited, error) {
	for {
		report, err := r.room.receive()
		switch {
		case err != nil:
			return nil, err
		case report.Exited != nil:
			return report.Exited, nil
		case report.Stopped:
			r.programStopped()
		}
	}
}

// conclude names the true cause of the ending, and every limit that was met.
func (r *run) conclude(exited *wire.Exited, used usage) {
	result, status := &r.result, exited.Status
	result.CPUMS, result.PeakMemoryBytes = milliseconds(used.cpuTime), used.peakBytes
	result.Status, result.ExitCode = StatusExited, status.ExitStatus()
	if status.Signaled() {
		result.Status, result.ExitCode = StatusSignaled, exitSignal+int(status.Signal())
		result.Signal = signalName(status.Signal())
	}

	// A shell whose child was killed exits 137 itself, so that counts as killed.
	killed, reason := result.ExitCode == exitKilled, r.ending.status
	// A supervisor that was stopped or starved may hear late of a program that ended in time.
	if reason == StatusTimeout && !killed && !exited.TimedOut && exited.Lasted < r.spawn.Timeout {
		reason = ""
	}
	switch {
	case reason == StatusTimeout, reason == StatusCPUTime:
		result.Status, result.ExitCode = reason, exitTime
	case reason == StatusCancelled, reason == StatusDisk:
		result.Status, result.ExitCode = reason, exitKilled
	case result.Truncated:
		result.Status, result.ExitCode = StatusOutput, exitKilled
	case !killed:
	case r.ctx.Err() != nil:
		result.Status = StatusCancelled
	case exited.TimedOut:
		result.Status, result.ExitCode = StatusTimeout, exitTime
	case used.memoryKills > 0:
		result.Status = StatusMemory
	}

	for name, hit := range map[string]bool{
		limitMemory:  used.memoryKills > 0,
		limitPids:    used.pidsHit,
		limitDisk:    exited.DiskFull || result.Status == StatusDisk,
		limitTimeout: result.Status == StatusTimeout,
		limitCPUTime: result.Status == StatusCPUTime || r.policy.CPUTime > 0 && used.cpuTime >= r.policy.CPUTime,
		limitOutput:  result.Truncated,
	} {
		if hit {
			result.hit(name)
		}
	}
}

func (r *run) signal(number unix.Signal) error {
	if !r.running.Load() {
		return os.ErrProcessDone
	}
	switch number {
	case unix.SIGWINCH:
		r.streams.terminal.resize()
	case unix.SIGTSTP:
		r.stopWanted.Store(true)
		fallthrough
	case unix.SIGINT, unix.SIGQUIT, unix.SIGHUP, unix.SIGCONT:
		r.room.signal(number, wire.Group)
	default:
		r.room.signal(number, wire.Program)
	}
	return nil
}

func signalName(signal unix.Signal) string {
	if name := unix.SignalName(signal); name != "" {
		return name
	}
	return "SIG" + strconv.Itoa(int(signal))
}
