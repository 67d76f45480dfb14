package nsjail

import (
	"os"

	"golang.org/x/sys/unix"
)

// duplicate returns a descriptor of our own for fd. It is never 1 or 2, where
// Go would turn a broken pipe into a fatal signal.
func duplicate(fd int) (*os.File, error) {
	duplicated, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, os.NewSyscallError("duplicate a descriptor", err)
	}
	return os.NewFile(uintptr(duplicated), "duplicate"), nil
}

// pollable trades a file that nobody else uses for one that waits in Go's poller.
func pollable(file *os.File) (*os.File, error) {
	defer file.Close()
	if err := unix.SetNonblock(int(file.Fd()), true); err != nil {
		return nil, err
	}
	return duplicate(int(file.Fd()))
}

// ready returns those of events that are true of fd now, and any hang-up.
func ready(fd int, events int16) int16 {
	polled := []unix.PollFd{{Fd: int32(fd), Events: events}}
	poll(polled, 0)
	return polled[0].Revents
}

func poll(fds []unix.PollFd, timeoutMS int) {
	for {
		if _, err := unix.Poll(fds, timeoutMS); err != unix.EINTR {
			return
		}
	}
}

// pipe returns a blocking pipe, as programs expect their streams to be.
func pipe() (reader, writer *os.File, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("create a pipe", err)
	}
	return os.NewFile(uintptr(fds[0]), "pipe"), os.NewFile(uintptr(fds[1]), "pipe"), nil
}

// A stopper wakes a goroutine that waits on a descriptor which is not ours to
// close or to make non-blocking.
type stopper struct {
	event   int
	stopped chan struct{}
}

// goUntilStopped runs work in a goroutine, until it returns or stop is called.
func goUntilStopped(work func(*stopper)) (*stopper, error) {
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("create an eventfd", err)
	}
	s := &stopper{event: event, stopped: make(chan struct{})}
	go func() {
		defer close(s.stopped)
		work(s)
	}()
	return s, nil
}

// await waits until fd has one of events or the timeout passes, and returns
// what fd has. A negative fd or timeout is none. ok is false once stopped.
func (s *stopper) await(fd int, events int16, timeoutMS int) (has int16, ok bool) {
	polled := []unix.PollFd{{Fd: int32(fd), Events: events}, {Fd: int32(s.event), Events: unix.POLLIN}}
	poll(polled, timeoutMS)
	return polled[0].Revents, polled[1].Revents == 0
}

// stop returns once the work has.
func (s *stopper) stop() {
	_, _ = unix.Write(s.event, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	<-s.stopped
	unix.Close(s.event)
}
