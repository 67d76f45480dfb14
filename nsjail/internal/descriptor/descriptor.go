// Package descriptor has the operations on file descriptors that package os lacks.
package descriptor

import (
	"os"

	"golang.org/x/sys/unix"
)

// Duplicate returns a descriptor of our own for fd. It is never 1 or 2, where
// Go would turn a broken pipe into a fatal signal.
func Duplicate(fd int) (*os.File, error) {
	duplicated, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, os.NewSyscallError("duplicate a descriptor", err)
	}
	return os.NewFile(uintptr(duplicated), "duplicate"), nil
}

// Pollable trades a file that nobody else uses for one that waits in Go's poller.
func Pollable(file *os.File) (*os.File, error) {
	defer file.Close()
	if err := unix.SetNonblock(int(file.Fd()), true); err != nil {
		return nil, err
	}
	return Duplicate(int(file.Fd()))
}

// Ready returns those of events that are true of fd now, and any hang-up.
func Ready(fd int, events int16) int16 {
	polled := []unix.PollFd{{Fd: int32(fd), Events: events}}
	Poll(polled, 0)
	return polled[0].Revents
}

// Poll is poll(2), tried again after a signal.
func Poll(fds []unix.PollFd, timeoutMS int) {
	for {
		if _, err := unix.Poll(fds, timeoutMS); err != unix.EINTR {
			return
		}
	}
}
