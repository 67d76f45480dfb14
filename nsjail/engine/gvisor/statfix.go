package gvisor

import (
	"encoding/binary"
	"errors"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp"
)

// A runsc as old as Debian 12's refuses AT_NO_AUTOMOUNT, which ls and stat
// always pass. There Init traces the program, and clears that flag in the
// calls that have it. gVisor has no automounts, so it means nothing.

// needsStatFix reports whether this gVisor has the defect.
func (g guest) needsStatFix() bool {
	s := new(script)
	_, err := g.run(s.add("stat", unix.SYS_NEWFSTATAT, unix.AT_FDCWD, s.text("/"), outputAddress, unix.AT_NO_AUTOMOUNT))
	return errors.Is(err, unix.EINVAL)
}

// addStatFix has the child stop at its execution, and later at those calls,
// with the position of their flags as the event's message.
func addStatFix(s *script) {
	s.loadFilter(stepStatFix, seccomp.GVisorStatFix())
	s.add(stepStatFix, unix.SYS_PTRACE, unix.PTRACE_TRACEME)
}

const stepStatFix = "trace the program, to mend this runsc's stat"

// seize attaches anew to a program that is stopped at its execution, in the
// one way that leaves job control working.
func (g guest) seize(program int64) error {
	const options = unix.PTRACE_O_TRACESECCOMP | unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK | unix.PTRACE_O_TRACECLONE
	_, err := g.run(new(script).
		add(stepStatFix, unix.SYS_WAIT4, program, 0, unix.WUNTRACED).
		add(stepStatFix, unix.SYS_PTRACE, unix.PTRACE_DETACH, program, 0, int64(unix.SIGSTOP)).
		add(stepStatFix, unix.SYS_WAIT4, program, 0, unix.WUNTRACED).
		add(stepStatFix, unix.SYS_PTRACE, unix.PTRACE_SEIZE, program, 0, options).
		add(stepStatFix, unix.SYS_WAIT4, program, 0, unix.WUNTRACED).
		add(stepStatFix, unix.SYS_KILL, program, int64(unix.SIGCONT)).
		add(stepStatFix, unix.SYS_PTRACE, unix.PTRACE_CONT, program))
	return err
}

// resume lets a traced task go on as if it were not, and reports whether its
// stop is one of job control, which lasts. A task may be killed meanwhile, so
// failures are of no interest.
func (g guest) resume(task int64, status unix.WaitStatus) (stopped bool) {
	s, request, signal := new(script), int64(unix.PTRACE_CONT), unix.Signal(0)
	switch event, cause := status>>16, unix.Signal(status>>8&0xff); {
	case event == 0:
		signal = cause
	case event == unix.PTRACE_EVENT_STOP && cause != unix.SIGTRAP:
		request, stopped = unix.PTRACE_LISTEN, true
	case event == unix.PTRACE_EVENT_SECCOMP:
		g.addClearFlag(s, task)
	}
	_, _ = g.run(s.add("resume", unix.SYS_PTRACE, request, task, 0, int64(signal)))
	return stopped
}

func (g guest) addClearFlag(s *script, task int64) {
	const registersAt, registerBytes = 8, unix.SizeofPtr
	size, places := int64(binary.Size(unix.PtraceRegs{})), map[uint64]int{2: 12, 3: 7} // rdx and r10
	if runtime.GOARCH == "arm64" {
		places = map[uint64]int{2: 2, 3: 3}
	}
	look := new(script)
	look.add("read the event", unix.SYS_PTRACE, unix.PTRACE_GETEVENTMSG, task, 0, outputAddress)
	look.add("read the registers", unix.SYS_PTRACE, unix.PTRACE_GETREGSET, task, unix.NT_PRSTATUS, look.words(outputAddress+registersAt, size))
	r, err := g.run(look)
	place, ours := places[binary.LittleEndian.Uint64(r.Output[:])]
	if err != nil || !ours {
		return
	}
	registers := r.Output[registersAt:][:size]
	flags := registers[place*registerBytes:]
	binary.LittleEndian.PutUint32(flags, binary.LittleEndian.Uint32(flags)&^unix.AT_NO_AUTOMOUNT)
	s.add("write the registers", unix.SYS_PTRACE, unix.PTRACE_SETREGSET, task, unix.NT_PRSTATUS, s.words(s.put(registers), size))
}
