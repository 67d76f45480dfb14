package gvisor

import (
	"encoding/binary"
	"errors"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/seccomp"
)

// A runsc as old as Debian 12's refuses AT_NO_AUTOMOUNT, which ls and stat
// always pass. There Init traces the program, and clears that flag in the
// calls that have it. gVisor has no automounts, so it means nothing.

func (g guest) needsStatFix() bool {
	_, err := g.call("stat", unix.SYS_NEWFSTATAT, unix.AT_FDCWD, "/", outputAddress, unix.AT_NO_AUTOMOUNT)
	return errors.Is(err, unix.EINVAL)
}

// addStatFix has the child stop at its execution, and later at those calls,
// with the position of their flags as the event's message.
func addStatFix(s *script) {
	s.Add(statFixAction, unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, fork.SockFprog(seccomp.GVisorStatFix()))
	s.Add(statFixAction, unix.SYS_PTRACE, unix.PTRACE_TRACEME)
}

const statFixAction = "trace the program, to mend this runsc's stat"

// seize attaches anew to a program that is stopped at its execution, in the
// one way that leaves job control working.
func (g guest) seize(program int) error {
	const options = unix.PTRACE_O_TRACESECCOMP | unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK | unix.PTRACE_O_TRACECLONE
	s := newScript()
	s.Add(statFixAction, unix.SYS_WAIT4, program, 0, unix.WUNTRACED)
	s.Add(statFixAction, unix.SYS_PTRACE, unix.PTRACE_DETACH, program, 0, int(unix.SIGSTOP))
	s.Add(statFixAction, unix.SYS_WAIT4, program, 0, unix.WUNTRACED)
	s.Add(statFixAction, unix.SYS_PTRACE, unix.PTRACE_SEIZE, program, 0, options)
	s.Add(statFixAction, unix.SYS_WAIT4, program, 0, unix.WUNTRACED)
	s.Add(statFixAction, unix.SYS_KILL, program, int(unix.SIGCONT))
	s.Add(statFixAction, unix.SYS_PTRACE, unix.PTRACE_CONT, program)
	_, err := g.run(s)
	return err
}

// resume lets a traced task go on as if it were not, and reports whether its
// stop is one of job control, which lasts. A task may be killed meanwhile, so
// failures are of no interest.
func (g guest) resume(task int, status unix.WaitStatus) (stopped bool) {
	s, request, signal := newScript(), unix.PTRACE_CONT, unix.Signal(0)
	switch event, cause := status>>16, unix.Signal(status>>8&0xff); {
	case event == 0:
		signal = cause
	case event == unix.PTRACE_EVENT_STOP && cause != unix.SIGTRAP:
		request, stopped = unix.PTRACE_LISTEN, true
	case event == unix.PTRACE_EVENT_SECCOMP:
		g.addClearFlag(s, task)
	}
	s.Add("resume", unix.SYS_PTRACE, request, task, 0, int(signal))
	_, _ = g.run(s)
	return stopped
}

func (g guest) addClearFlag(s *script, task int) {
	const registersAt, registerBytes = 8, unix.SizeofPtr
	size, places := binary.Size(unix.PtraceRegs{}), map[uint64]int{2: 12, 3: 7} // rdx and r10
	if runtime.GOARCH == "arm64" {
		places = map[uint64]int{2: 2, 3: 3}
	}
	look := newScript()
	look.Add("read the event", unix.SYS_PTRACE, unix.PTRACE_GETEVENTMSG, task, 0, outputAddress)
	look.Add("read the registers", unix.SYS_PTRACE, unix.PTRACE_GETREGSET, task, unix.NT_PRSTATUS, fork.Struct{outputAddress + registersAt, size})
	r, err := g.run(look)
	place, ours := places[binary.LittleEndian.Uint64(r.output)]
	if err != nil || !ours {
		return
	}
	registers := r.output[registersAt:][:size]
	flags := registers[place*registerBytes:]
	binary.LittleEndian.PutUint32(flags, binary.LittleEndian.Uint32(flags)&^unix.AT_NO_AUTOMOUNT)
	s.Add("write the registers", unix.SYS_PTRACE, unix.PTRACE_SETREGSET, task, unix.NT_PRSTATUS, fork.Struct{registers, size})
}
