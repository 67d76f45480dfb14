package stdio

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/wire"
)

// newPipe returns a blocking pipe, as programs expect their streams to be, which the program may reopen as descriptor fd.
func (s *Streams) newPipe(fd int) (reader, writer *os.File, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("create a pipe", err)
	}
	if s.Identity.RemapRoot {
		_ = unix.Fchmod(fds[0], 0o600|rights[fd])
	}
	return os.NewFile(uintptr(fds[0]), "pipe"), os.NewFile(uintptr(fds[1]), "pipe"), nil
}

// Abandon undoes Open, for a program that never ran.
func (s *Streams) Abandon() {
	s.HandedOver()
	s.stopInput()
	for _, output := range s.outputs {
		if output != nil {
			output.file.Close()
		}
	}
	wire.CloseAll(s.owned...)
}

// A waker wakes a goroutine that waits on a descriptor which is not ours to
// close or to make non-blocking.
type waker struct {
	event   int
	stopped chan struct{}
}

// goUntilStopped runs work in a goroutine, until it returns or stop is called.
func goUntilStopped(work func(*waker)) (*waker, error) {
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("create an eventfd", err)
	}
	s := &waker{event: event, stopped: make(chan struct{})}
	go func() {
		defer close(s.stopped)
		work(s)
	}()
	return s, nil
}

// await waits until fd has one of events or the timeout passes, and returns
// what fd has. A negative fd or timeout is none. ok is false once stopped.
func (s *waker) await(fd int, events int16, timeoutMS int) (has int16, ok bool) {
	polled := []unix.PollFd{{Fd: int32(fd), Events: events}, {Fd: int32(s.event), Events: unix.POLLIN}}
	descriptor.Poll(polled, timeoutMS)
	return polled[0].Revents, polled[1].Revents == 0
}

// stop returns once the work has.
func (s *waker) stop() {
	_, _ = unix.Write(s.event, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	<-s.stopped
	unix.Close(s.event)
}
