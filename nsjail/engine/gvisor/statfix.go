package gvisor

import (
	"encoding/binary"
	"errors"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/rootfs/script"
	"github.com/jail/jail/seccomp"
)

// A runsc as old as Debian 12's refuses AT_NO_AUTOMOUNT, which ls and stat
// always pass. There Init traces the program, and clears that flag in the
// calls that have it. gVisor has no automounts, so it means nothing.

func (g guest) needsStatFix() bool {
	_, err := g.call("stat", unix.SYS_NEWFSTATAT, unix.AT_FDCWD, "/", new(unix.Stat_t), unix.AT_NO_AUTOMOUNT)
	return errors.Is(err, unix.EINVAL)
}

// allowTracing has the child stop at its execution, and later at those calls,
// with the position of their flags as the event's message, if Init traces it.
func (g guest) allowTracing(s *script.Script) {
	if !g.traces {
		return
	}
	s.Call(fork.Doing(statFixAction), unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, fork.SockFprog(seccomp.GVisorStatFix()))
	s.Call(fork.Doing(statFixAction), unix.SYS_PTRACE, unix.PTRACE_TRACEME)
}

const statFixAction = "trace the program, to mend this runsc's stat"

// seize attaches anew to a program that is stopped at its execution, in the
// one way that leaves job control working.
func (g guest) seize(program int) error {
	const options = unix.PTRACE_O_TRACESECCOMP | unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK | unix.PTRACE_O_TRACECLONE
	_, err := g.run(func(s *script.Script) []script.Word {
		s.Call(fork.Doing(statFixAction), unix.SYS_WAIT4, program, 0, unix.WUNTRACED)
		s.Call(fork.Doing(statFixAction), unix.SYS_PTRACE, unix.PTRACE_DETACH, program, 0, int(unix.SIGSTOP))
		s.Call(fork.Doing(statFixAction), unix.SYS_WAIT4, program, 0, unix.WUNTRACED)
		s.Call(fork.Doing(statFixAction), unix.SYS_PTRACE, unix.PTRACE_SEIZE, program, 0, options)
		s.Call(fork.Doing(statFixAction), unix.SYS_WAIT4, program, 0, unix.WUNTRACED)
		s.Call(fork.Doing(statFixAction), unix.SYS_KILL, program, int(unix.SIGCONT))
		s.Call(fork.Doing(statFixAction), unix.SYS_PTRACE, unix.PTRACE_CONT, program)
		return nil
	})
	return err
}

// resume lets a traced task go on as if it were not, and reports whether its
// stop is one of job control, which lasts. A task may be killed meanwhile, so
// failures are of no interest.
func (g guest) resume(task int, status unix.WaitStatus) (stopped bool) {
	request, signal, clears := unix.PTRACE_CONT, unix.Signal(0), false
	switch event, cause := status>>16, unix.Signal(status>>8&0xff); {
	case event == 0:
		signal = cause
	case event == unix.PTRACE_EVENT_STOP && cause != unix.SIGTRAP:
		request, stopped = unix.PTRACE_LISTEN, true
	case event == unix.PTRACE_EVENT_SECCOMP:
		clears = true
	}
	_, _ = g.run(func(s *script.Script) []script.Word {
		if clears {
			clearFlag(s, task)
		}
		s.Try(unix.SYS_PTRACE, request, task, 0, int(signal))
		return nil
	})
	return stopped
}

func clearFlag(s *script.Script, task int) {
	places := map[int]uintptr{2: 12, 3: 7} // rdx and r10
	if runtime.GOARCH == "arm64" {
		places = map[int]uintptr{2: 2, 3: 3}
	}
	position, registers := s.Var(), s.Data(new(unix.PtraceRegs))
	vector := s.Data(script.Struct{registers, binary.Size(unix.PtraceRegs{})})
	s.Try(unix.SYS_PTRACE, unix.PTRACE_GETEVENTMSG, task, 0, position.Addr())
	s.If(s.Try(unix.SYS_PTRACE, unix.PTRACE_GETREGSET, task, unix.NT_PRSTATUS, vector).Is(0), func() {
		for argument, place := range places {
			flags := registers.Word(place * unix.SizeofPtr)
			s.If(position.Is(argument), func() {
				s.Set(flags, flags.And(^uintptr(unix.AT_NO_AUTOMOUNT)))
				s.Try(unix.SYS_PTRACE, unix.PTRACE_SETREGSET, task, unix.NT_PRSTATUS, vector)
			})
		}
	})
}
