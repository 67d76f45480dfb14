package pid1

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A terminal is the program's own, so that it cannot push input into the caller's (TIOCSTI, CVE-2017-5226).
type terminal struct {
	*wire.Terminal
	master, slave *os.File
}

// openTerminal makes a pseudo-terminal and, if asked, has it control PID 1's session.
func openTerminal(request *wire.Terminal, control bool) (*terminal, error) {
	const action = "open the program's terminal"
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags, 0)
	if err == nil {
		err = unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0)
	}
	if err != nil {
		return nil, os.NewSyscallError(action, err)
	}
	slave, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags)
	if errno != 0 {
		return nil, os.NewSyscallError(action, errno)
	}
	if err = unix.IoctlSetTermios(int(slave), unix.TCSETS, &request.Modes); err == nil {
		err = unix.IoctlSetWinsize(int(slave), unix.TIOCSWINSZ, &request.Size)
	}
	if err == nil && control {
		err = unix.IoctlSetInt(int(slave), unix.TIOCSCTTY, 0)
	}
	return &terminal{request, os.NewFile(uintptr(master), "master"), os.NewFile(slave, "slave")}, os.NewSyscallError(action, err)
}

// take adds the steps that put the child in the terminal's foreground.
func (t *terminal) take(list *fork.Checklist, leader bool) {
	if leader {
		list.Add("take the terminal", unix.SYS_IOCTL, t.slave.Fd(), unix.TIOCSCTTY, 0)
	}
	list.TakeForeground(t.slave.Fd())
}

// restoreOuter undoes the raw mode of a supervisor that was killed, unless
// the caller's shell has set modes of its own since.
func (t *terminal) restoreOuter() {
	if t == nil || t.Outer == nil {
		return
	}
	if modes, err := unix.IoctlGetTermios(int(t.Outer.Fd()), unix.TCGETS); err == nil && *modes == t.Raw {
		_ = unix.IoctlSetTermios(int(t.Outer.Fd()), unix.TCSETS, &t.Modes)
	}
}
