package wire

import "golang.org/x/sys/unix"

// CloseWrite gives the peer end of file, and leaves its replies readable.
func (c *Conn) CloseWrite() {
	if raw, err := c.File.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) })
	}
}

// TargetOf says who gets a signal that is passed on to a sandbox. Those that a
// terminal would send go to the whole process group, as they would from it.
func TargetOf(signal unix.Signal) Target {
	switch signal {
	case unix.SIGINT, unix.SIGQUIT, unix.SIGHUP, unix.SIGTSTP, unix.SIGCONT, unix.SIGWINCH:
		return Group
	}
	return Program
}

// Killed reports whether the program was killed, or was a shell whose child was.
func (e *Exited) Killed() bool {
	return e.Status.Signal() == unix.SIGKILL || e.Status.ExitStatus() == 128+int(unix.SIGKILL)
}
