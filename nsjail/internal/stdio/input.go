package stdio

import (
	"io"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/identity"
	"github.com/jail/jail/nsjail/internal/wire"
)

// maxCopiedInput is the largest file that the program gets as a seekable copy.
// A larger one would slow the start, and comes through a pipe.
const maxCopiedInput = 8 << 20

// relayInput returns a copy of stdin, or a pipe that is fed from it.
// Whatever of a descriptor the program does not read stays for the next reader.
func (s *Streams) relayInput(host *hostStream) (*os.File, error) {
	// Files in /proc claim to be empty.
	if host.is(unix.S_IFREG) && host.stat.Size > 0 && host.stat.Size <= maxCopiedInput {
		if copied := s.copyInput(host); copied != nil {
			return descriptor.Duplicate(int(copied.Fd()))
		}
	}
	reader, writer, err := s.newPipe(0)
	if err != nil {
		return nil, err
	}
	if writer, err = descriptor.Pollable(writer); err != nil {
		return reader, err
	}
	if host == nil {
		s.stopInput = func() { writer.Close() }
		go func() {
			_, _ = io.Copy(struct{ io.Writer }{writer}, s.Stdin)
			writer.Close()
		}()
		return reader, nil
	}
	feeding, err := goUntilStopped(func(stop *waker) {
		defer writer.Close()
		feed(host, int(writer.Fd()), stop)
	})
	if err != nil {
		writer.Close()
		return reader, err
	}
	s.stopInput = feeding.stop
	return reader, nil
}

// copyInput returns a sealed copy of a file at the same offset, or nil.
func (s *Streams) copyInput(host *hostStream) *os.File {
	offset, err := unix.Seek(host.fd, 0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	fd, err := unix.MemfdCreate("stdin", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil
	}
	copied := os.NewFile(uintptr(fd), "stdin")
	s.owned = append(s.owned, copied)
	if _, err := io.Copy(struct{ io.Writer }{copied}, io.NewSectionReader(host.file, 0, host.stat.Size)); err != nil {
		return nil
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL); err != nil {
		return nil
	}
	_, _ = unix.Seek(fd, offset, io.SeekStart)
	s.Child.CopiedBytes = host.stat.Size
	s.stopInput = func() {
		if reached, err := unix.Seek(fd, 0, io.SeekCurrent); err == nil && reached != offset {
			_, _ = unix.Seek(host.fd, min(reached, host.stat.Size), io.SeekStart)
		}
	}
	return copied
}

// feed offers the program a copy of what is waiting in host, and takes from
// host only as much as the program then reads.
func feed(host *hostStream, pipe int, stop *waker) {
	const feedBytes = 256 << 10 // the most that is offered at once
	capacity, err := unix.FcntlInt(uintptr(pipe), unix.F_SETPIPE_SZ, feedBytes)
	if err != nil {
		capacity, _ = unix.FcntlInt(uintptr(pipe), unix.F_GETPIPE_SZ, 0)
	}
	buffer := make([]byte, capacity)
	// awaitDrained sleeps for less than jail's timers may be late. The thread must live on, since
	// a library's caller may have started a child from it with a parent-death signal.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	slack, _ := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
	defer func() { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0) }()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(50*time.Microsecond), 0, 0, 0)
	for {
		if _, ok := stop.await(host.fd, unix.POLLIN, -1); !ok {
			return
		}
		offered, consume, err := offer(host, pipe, buffer)
		if err == unix.EAGAIN || err == unix.EINTR {
			continue
		} else if err != nil || offered == 0 {
			return
		}
		unread := awaitDrained(pipe, stop)
		if read := offered - unread; read > 0 {
			consume(read)
		}
		if unread > 0 {
			return
		}
	}
}

// offer copies from host to an empty pipe, leaving host as it was where its
// kind allows. consume then takes n of those bytes from it.
func offer(host *hostStream, pipe int, buffer []byte) (offered int, consume func(n int), err error) {
	consume = func(n int) { _, _ = unix.Read(host.fd, buffer[:n]) }
	offset, seekErr := unix.Seek(host.fd, 0, io.SeekCurrent)
	switch {
	case host.is(unix.S_IFIFO):
		n, err := unix.Tee(host.fd, pipe, len(buffer), unix.SPLICE_F_NONBLOCK)
		return int(n), consume, err
	case host.is(unix.S_IFSOCK):
		offered, _, err = unix.Recvfrom(host.fd, buffer, unix.MSG_PEEK|unix.MSG_DONTWAIT)
	case seekErr == nil && !host.is(unix.S_IFCHR):
		consume = func(n int) { _, _ = unix.Seek(host.fd, offset+int64(n), io.SeekStart) }
		offered, err = unix.Pread(host.fd, buffer, offset)
	default:
		consume = func(int) {}
		offered, err = unix.Read(host.fd, buffer)
	}
	if err == nil && offered > 0 {
		offered, err = unix.Write(pipe, buffer[:offered])
	}
	return offered, consume, err
}

// awaitDrained waits until the program has emptied the pipe or never will,
// and returns what is left. Linux has no event for an empty pipe.
func awaitDrained(pipe int, stop *waker) int {
	for pause, over := 20*time.Microsecond, false; ; pause = min(pause*3/2, 20*time.Millisecond) {
		unread, _ := unix.IoctlGetInt(pipe, unix.TIOCINQ)
		if unread == 0 || over {
			return unread
		}
		if pause < time.Millisecond {
			interval := unix.NsecToTimespec(int64(pause))
			_ = unix.Nanosleep(&interval, nil)
		}
		has, ok := stop.await(pipe, 0, int(pause.Milliseconds()))
		over = !ok || has != 0
	}
}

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

// Pipe makes one for a program's descriptor fd, whose other end the caller reads or writes itself.
func Pipe(id identity.Identity, fd int) (ours, theirs *os.File, err error) {
	ours, theirs, err = (&Streams{Config: Config{Identity: id}}).newPipe(fd)
	if err != nil {
		return nil, nil, err
	} else if fd == 0 {
		ours, theirs = theirs, ours
	}
	ours, err = descriptor.Pollable(ours)
	return ours, theirs, err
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
	working sync.WaitGroup
}

// goUntilStopped runs work in a goroutine, until it returns or stop is called.
func goUntilStopped(work func(*waker)) (*waker, error) {
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("create an eventfd", err)
	}
	s := &waker{event: event}
	s.working.Go(func() { work(s) })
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
	s.working.Wait()
	unix.Close(s.event)
}
