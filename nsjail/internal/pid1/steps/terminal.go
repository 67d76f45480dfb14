package steps

import (
	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// openTerminal makes a pseudo-terminal of the program's own, so that it cannot push input into
// the caller's (TIOCSTI, CVE-2017-5226). Unless the program is a Leader, it controls PID 1's session.
func (p *Program) openTerminal(s *script.Script) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	explain := fork.Doing("open the program's terminal")
	p.Master = s.Call(explain, unix.SYS_OPENAT, unix.AT_FDCWD, "/dev/ptmx", flags)
	s.Call(explain, unix.SYS_IOCTL, p.Master, unix.TIOCSPTLCK, new(int32))
	p.Slave = s.Call(explain, unix.SYS_IOCTL, p.Master, unix.TIOCGPTPEER, flags)
	s.Call(explain, unix.SYS_IOCTL, p.Slave, unix.TCSETS, &p.Terminal.Modes)
	s.Call(explain, unix.SYS_IOCTL, p.Slave, unix.TIOCSWINSZ, &p.Terminal.Size)
	if !p.Leader {
		s.Call(explain, unix.SYS_IOCTL, p.Slave, unix.TIOCSCTTY, 0)
	}
}

// TakeTerminal puts the child in the terminal's foreground. SIGTTOU must be blocked.
func (p *Program) TakeTerminal(s *script.Script) {
	explain := fork.Doing("take the terminal")
	if p.Leader {
		s.Call(explain, unix.SYS_IOCTL, p.Slave, unix.TIOCSCTTY, 0)
	}
	group := s.Call(explain, unix.SYS_GETPID)
	s.Call(explain, unix.SYS_IOCTL, p.Slave, unix.TIOCSPGRP, group.Addr())
}

// RestoreOuter undoes the raw mode of a supervisor that was killed, unless the
// caller's shell has set modes of its own since. outer is the terminal's Outer.
func RestoreOuter(s *script.Script, t *wire.Terminal, outer script.Word) {
	const termiosBytes = 36 // the kernel's struct, which has no speeds
	modes, raw, difference, changed := s.Data(new(unix.Termios)), s.Data(&t.Raw), s.Var(), s.Label()
	s.Jump(s.Try(unix.SYS_IOCTL, outer, unix.TCGETS, modes).Failed(), changed)
	for at := uintptr(0); at < termiosBytes; at += 4 {
		s.Compute(difference, modes.Word(at), -1, raw.Word(at))
		s.Jump(difference.Has(1<<32-1), changed)
	}
	s.Try(unix.SYS_IOCTL, outer, unix.TCSETS, &t.Modes)
	s.Mark(changed)
}
