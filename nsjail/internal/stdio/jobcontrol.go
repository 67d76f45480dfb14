package stdio

import (
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
)

// Signal passes on a signal that the caller got.
func (s *Streams) Signal(number unix.Signal) {
	switch number {
	case unix.SIGWINCH: // the program's own terminal sends it, once that has the new size
		s.resize()
		return
	case unix.SIGTSTP:
		s.stopWanted.Store(true)
	}
	s.process.Signal(number, wire.TargetOf(number))
}

func (s *Streams) resize() {
	if s.terminal != nil {
		s.terminal.resize()
	}
}

// ProgramStopped stops the caller's job along with the program, if that is
// what the user asked for. A program cannot stop its caller by stopping itself.
func (s *Streams) ProgramStopped() {
	t := s.terminal
	if !s.stopWanted.Swap(false) {
		if t != nil && t.wanted.Outer != nil {
			s.process.Signal(unix.SIGCONT, wire.Group) // nobody could reach it to do so
		}
		return
	}
	// Nothing may run on while the supervisor cannot watch it.
	s.process.Signal(unix.SIGSTOP, wire.Everyone)
	t.whileRestored(true, func() { stopSelf(t != nil && t.wanted.Outer != nil) })
	s.resize()
	s.process.Signal(unix.SIGCONT, wire.Everyone)
}

// stopSelf returns once this process is continued. It uses SIGTSTP, which the
// kernel discards where no shell could continue us. With wholeJob it stops our
// process group, as the terminal would have if it were not raw.
func stopSelf(wholeJob bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer fork.SwapAction(unix.SIGTSTP, fork.SwapAction(unix.SIGTSTP, fork.Ignore))
	if wholeJob {
		_ = unix.Kill(0, unix.SIGTSTP)
	}
	fork.SwapAction(unix.SIGTSTP, fork.Sigaction{})
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), unix.SIGTSTP)
}
