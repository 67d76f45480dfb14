package stdio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
)

// An output copies one of the program's streams to the caller, up to a cap.
type output struct {
	name string
	file *os.File
	// from reads file, as a tail in a session.
	from     io.ReadCloser
	to       io.Writer
	captured *strings.Builder
	maxBytes int64 // past which the program is ended; 0 for no cap
	// truncator, if set, is to, and keeps the cap in place of maxBytes.
	truncator *truncator

	done      chan struct{}
	truncated bool
	err       error
}

// sameOutput reports whether stdout and stderr go to one file or writer.
func (s *Streams) sameOutput(out, err *hostStream) bool {
	if out != nil && err != nil {
		return out.stat.Dev == err.stat.Dev && out.stat.Ino == err.stat.Ino
	}
	return s.Stdout != nil && reflect.ValueOf(s.Stdout).Comparable() && s.Stdout == s.Stderr
}

// relayOutput returns a pipe for the program's stdout (1) or stderr (2).
func (s *Streams) relayOutput(fd int, host *hostStream) (*os.File, error) {
	name, to := "stdout", s.Stdout
	if fd == 2 {
		name, to = "stderr", s.Stderr
	}
	if host != nil {
		to = descriptorWriter{host.file}
	}
	reader, writer, err := s.newPipe(fd)
	if err != nil {
		return nil, err
	}
	if reader, err = descriptor.Pollable(reader); err != nil {
		return writer, err
	}
	s.outputs[fd] = s.newOutput(name, reader, to)
	return writer, nil
}

func (s *Streams) newOutput(name string, file *os.File, to io.Writer) *output {
	o := &output{name: name, file: file, from: file, to: to, done: make(chan struct{})}
	if to == nil || s.Limits.CapsAllOutput {
		o.maxBytes = s.Limits.OutputBytes
	}
	if to == nil {
		o.captured = new(strings.Builder)
		o.to = o.captured
	}
	if s.Limits.Truncate && o.maxBytes > 0 {
		o.truncator = newTruncator(o.to, o.maxBytes)
		o.to, o.maxBytes = o.truncator, 0
	}
	return o
}

// Capped reads a stream of a program's under the limits on its output. It calls overCap if the program must be ended.
func Capped(file *os.File, limits plan.Limits, overCap func()) io.ReadCloser {
	if !limits.CapsAllOutput {
		return file
	}
	reader, writer := io.Pipe()
	o := (&Streams{Config: Config{Limits: limits}}).newOutput(file.Name(), file, writer)
	go func() {
		o.relay(overCap)
		writer.Close()
	}()
	return cappedReader{reader, file}
}

type cappedReader struct {
	*io.PipeReader
	file *os.File
}

func (r cappedReader) Close() error {
	r.file.Close()
	return r.PipeReader.Close()
}

func (o *output) start(process sandbox.Process) {
	if drainer, inSession := process.(sandbox.Drainer); inSession {
		o.from = &tail{file: o.file, session: drainer}
	}
	go o.relay(func() { process.Stop(sandbox.OutputCap) })
}

func (s *Streams) finishOutputs(ctx context.Context, exit *sandbox.Exit) (captured [3]string) {
	for _, o := range s.outputs {
		if o != nil && s.InSession {
			_ = o.file.SetReadDeadline(longAgo) // which tells a tail that the command is over
		}
	}
	if s.terminal != nil {
		s.terminal.stopInput()
		defer func() { s.terminal.whileRestored(!exit.Stalled, func() {}) }()
	}
	for fd, o := range s.outputs {
		switch {
		case o == nil:
		case !o.wait(ctx):
			exit.Stalled = true
		default:
			exit.Truncated, exit.OutputErr = exit.Truncated || o.truncated, errors.Join(exit.OutputErr, o.err)
			if o.captured != nil {
				captured[fd] = o.captured.String()
			}
		}
	}
	return captured
}

// longAgo is a deadline that has passed.
var longAgo = time.Time{}.Add(1)

// relay copies the stream. If the caller's end closes, so does the program's,
// which then gets SIGPIPE as it would outside.
func (o *output) relay(overCap func()) {
	defer close(o.done)
	defer o.from.Close()
	err := o.copy(overCap)
	if o.truncator != nil {
		o.truncated = o.truncator.truncated()
		if err == nil {
			err = o.truncator.flush()
		}
	}
	if err != nil && !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.ECONNRESET) && !errors.Is(err, io.ErrClosedPipe) {
		o.err = fmt.Errorf("the program's output to %s was lost: %w", o.name, err)
	}
}

// copy goes on until the stream ends or passes maxBytes. An error is a failure to write.
func (o *output) copy(overCap func()) error {
	buffer := make([]byte, 4<<10) // most programs say little
	for total := int64(0); !o.truncated; {
		n, err := o.from.Read(buffer)
		if err != nil {
			return nil
		}
		total += int64(n)
		if o.maxBytes > 0 && total > o.maxBytes {
			n, o.truncated = n-int(total-o.maxBytes), true
			overCap()
		}
		if _, err := o.to.Write(buffer[:n]); err != nil {
			return err
		}
		if n == len(buffer) && n < 64<<10 {
			buffer = make([]byte, 64<<10)
		}
	}
	// Closing now would race the kill with a SIGPIPE.
	_, _ = io.Copy(io.Discard, struct{ io.Reader }{o.from})
	return nil
}

// wait reports whether the relay finished. Only the end of ctx cuts it short.
func (o *output) wait(ctx context.Context) bool {
	select {
	case <-o.done:
		return true
	case <-ctx.Done():
	}
	if o.captured != nil {
		<-o.done
		return true
	}
	select {
	case <-o.done:
		return true
	case <-time.After(time.Second): // the run is cancelled or out of time, and its caller is not reading
		return false
	}
}

// A descriptorWriter writes everything, even to a descriptor that another
// process has made non-blocking.
type descriptorWriter struct{ file *os.File }

func (w descriptorWriter) Write(data []byte) (written int, err error) {
	defer runtime.KeepAlive(w.file)
	fd := int(w.file.Fd())
	for written < len(data) {
		n, err := unix.Write(fd, data[written:])
		switch err {
		case nil:
			written += n
		case unix.EAGAIN:
			descriptor.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, -1)
		case unix.EINTR:
		default:
			return written, err
		}
	}
	return written, nil
}

// A tail is an output that may never reach its end, since a background process
// can hold it. Once the command is over it gives what is waiting, and no more.
type tail struct {
	file    *os.File
	session sandbox.Drainer
	over    bool
	left    int  // how much may still be from before the command's end
	held    bool // by some process, still
}

func (t *tail) Read(buffer []byte) (int, error) {
	if !t.over {
		n, err := t.file.Read(buffer)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		if t.left, err = unix.FcntlInt(t.file.Fd(), unix.F_GETPIPE_SZ, 0); err != nil {
			t.left = 128 << 10 // more than a terminal holds, which it cannot be asked
		}
		t.over, t.held = true, true
	}
	if t.left == 0 {
		return 0, io.EOF
	}
	n, err := unix.Read(int(t.file.Fd()), buffer[:min(len(buffer), t.left)])
	if n <= 0 {
		t.held = err == unix.EAGAIN
		return 0, io.EOF
	}
	t.left -= n
	return n, nil
}

// Close leaves an output that is still held to the session, or its writer would get SIGPIPE.
func (t *tail) Close() error {
	if t.held {
		if leftover, err := descriptor.Duplicate(int(t.file.Fd())); err == nil {
			t.session.Drain(leftover)
		}
	}
	return t.file.Close()
}

func widen(pipes []int) {
	const widePipeBytes = 1 << 20
	for _, pipe := range pipes {
		if size, _ := unix.FcntlInt(uintptr(pipe), unix.F_GETPIPE_SZ, 0); size < widePipeBytes {
			_, _ = unix.FcntlInt(uintptr(pipe), unix.F_SETPIPE_SZ, widePipeBytes)
		}
	}
}
