package gvisor

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// patience is how long Init waits for a child's news at a time. Signals are
// passed on in between, and tasks counted: gVisor records no refused fork.
const patience = 25 * time.Millisecond

// Where a look's calls leave their output.
const (
	statusAt  = 0
	sysinfoAt = 8
	tasksAt   = sysinfoAt + 80
)

// stoppedStatus is the low byte of a stopped task's status.
const stoppedStatus = 0x7f

// watch has Init reap until the program ends.
func (g guest) watch(program int64, maxTasks int, signals <-chan os.Signal) (last wire.EngineReport, err error) {
	for {
		for len(signals) > 0 {
			g.forward(program, (<-signals).(unix.Signal))
		}
		r, err := g.run(new(script).
			add("count tasks", unix.SYS_SYSINFO, outputAddress+sysinfoAt).
			add("reap", unix.SYS_WAIT4, -1, outputAddress+statusAt, unix.WALL|unix.WUNTRACED|unix.WNOHANG))
		if err != nil {
			return last, err
		}
		// One of the tasks is Init.
		last.PidsHit = last.PidsHit || maxTasks > 1 && int(binary.LittleEndian.Uint16(r.Output[tasksAt:])) > maxTasks
		switch status := unix.WaitStatus(binary.LittleEndian.Uint32(r.Output[statusAt:])); {
		case r.Result == 0:
			s := new(script)
			_, _ = g.run(s.add("wait", unix.SYS_RT_SIGTIMEDWAIT, s.words(childSignal), 0, s.words(0, int64(patience)), sigsetBytes))
		case g.traces && status&0xff == stoppedStatus && !g.resume(r.Result, status):
		case r.Result != program:
		case status&0xff == stoppedStatus:
			_ = unix.Kill(os.Getpid(), unix.SIGSTOP) // which PID 1 takes for the program's stop
		default:
			last.Ended, last.Status = true, status
			return last, nil
		}
	}
}

// forward sends those signals that a terminal would to the group, as is done natively.
func (g guest) forward(program int64, signal unix.Signal) {
	kill := func(target int64) error {
		_, err := g.run(new(script).add("signal", unix.SYS_KILL, target, int64(signal)))
		return err
	}
	if slices.Contains([]unix.Signal{unix.SIGURG, unix.SIGCHLD, unix.SIGPIPE}, signal) {
		return // they are about us
	}
	toGroup := slices.Contains([]unix.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGHUP, unix.SIGTSTP, unix.SIGCONT, unix.SIGWINCH}, signal)
	if !toGroup || errors.Is(kill(-program), unix.ESRCH) {
		_ = kill(program)
	}
}
