package scripted

import (
	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// restoreAtEnd has PID 1 restore the caller's terminal if the supervisor goes away.
func (w *watch) restoreAtEnd(t *wire.Terminal) {
	s := w.s
	outer := s.Call(fork.Doing("wait in PID 1"), unix.SYS_FCNTL, s.File(t.Outer), unix.F_DUPFD_CLOEXEC, 0)
	s.Set(w.remote.AtEnd, script.Addr(s.Aside(func() {
		steps.RestoreOuter(s, t, outer)
		s.Exit(script.ExitFailed)
	})))
}
