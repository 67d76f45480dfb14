package gvisor

import (
	"encoding/binary"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
)

// tick is how long Init waits for SIGCHLD at a time. Signals are
// passed on in between, and tasks counted: gVisor records no refused fork.
const tick = 25 * time.Millisecond

// Where each turn's calls leave their output.
const (
	statusAt  = 0
	sysinfoAt = 8
	tasksAt   = sysinfoAt + 80
)

// stoppedStatus is the low byte of a stopped task's status.
const stoppedStatus = 0x7f

// watch has Init reap until the program ends.
func (g guest) watch(program int, maxTasks int, signals <-chan os.Signal) (last wire.EngineReport, err error) {
	for {
		for len(signals) > 0 {
			g.forward(program, (<-signals).(unix.Signal))
		}
		s := newScript()
		s.Add("count tasks", unix.SYS_SYSINFO, outputAddress+sysinfoAt)
		s.Add("reap", unix.SYS_WAIT4, -1, outputAddress+statusAt, unix.WALL|unix.WUNTRACED|unix.WNOHANG)
		r, err := g.run(s)
		if err != nil {
			return last, err
		}
		// One of the tasks is Init.
		last.PidsHit = last.PidsHit || maxTasks > 1 && int(binary.LittleEndian.Uint16(r.output[tasksAt:])) > maxTasks
		switch status := unix.WaitStatus(binary.LittleEndian.Uint32(r.output[statusAt:])); {
		case r.result == 0:
			_, _ = g.call("wait", unix.SYS_RT_SIGTIMEDWAIT, fork.Struct{childSignal}, 0, &unix.Timespec{Nsec: int64(tick)}, sigsetBytes)
		case g.traces && status&0xff == stoppedStatus && !g.resume(r.result, status):
		case r.result != program:
		case status&0xff == stoppedStatus:
			_ = unix.Kill(os.Getpid(), unix.SIGSTOP) // which PID 1 takes for the program's stop
		default:
			last.Ended, last.Status = true, status
			return last, nil
		}
	}
}

// forward passes on a signal, as PID 1 would.
func (g guest) forward(program int, signal unix.Signal) {
	if signal == unix.SIGURG || signal == unix.SIGCHLD || signal == unix.SIGPIPE {
		return // Monitor gets these from its own runtime, children and pipes
	}
	if wire.TargetOf(signal) == wire.Group {
		if _, err := g.call("signal", unix.SYS_KILL, -program, int(signal)); !errors.Is(err, unix.ESRCH) {
			return
		}
	}
	_, _ = g.call("signal", unix.SYS_KILL, program, int(signal))
}
