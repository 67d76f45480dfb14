package nsjail

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

// An output copies one of the program's streams to the caller, up to a cap.
type output struct {
	name     string
	from     io.ReadCloser
	to       io.Writer
	captured *strings.Builder
	maxBytes int64 // 0 for no cap

	done      chan struct{}
	truncated bool
	err       error
}

// openOutput returns what the program gets as stdout (1) or stderr (2).
func (s *streams) openOutput(fd int, to io.Writer, host *hostStream) (*os.File, error) {
	if host != nil {
		if s.run.policy.MaxOutput <= 0 {
			if direct, err := s.handOver(host, unix.S_IWOTH); direct != nil || err != nil {
				return direct, err
			}
		}
		to = descriptorWriter{host.file}
	}
	reader, writer, err := s.newPipe(unix.S_IWOTH)
	if err != nil {
		return nil, err
	}
	if reader, err = pollable(reader); err != nil {
		return writer, err
	}
	s.outputs[fd] = s.newOutput([...]string{1: "stdout", 2: "stderr"}[fd], reader, to)
	return writer, nil
}

func (s *streams) newOutput(name string, from *os.File, to io.Writer) *output {
	o := &output{name: name, from: s.run.outputSource(from), to: to, maxBytes: max(s.run.policy.MaxOutput, 0), done: make(chan struct{})}
	if to == nil {
		o.captured, o.maxBytes = new(strings.Builder), s.run.limits.MaxOutputBytes
		o.to = o.captured
	}
	return o
}

// relay copies until the stream ends or passes its cap. If the caller's end
// closes, so does the program's, which then gets SIGPIPE as it would outside.
func (o *output) relay(overCap func()) {
	defer close(o.done)
	defer o.from.Close()
	buffer := make([]byte, 4<<10) // most programs say little
	for total := int64(0); !o.truncated; {
		n, err := o.from.Read(buffer)
		if err != nil {
			return
		}
		if total += int64(n); o.maxBytes > 0 && total > o.maxBytes {
			n, o.truncated = n-int(total-o.maxBytes), true
			overCap()
		}
		if _, err := o.to.Write(buffer[:n]); err != nil {
			if !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.ECONNRESET) && !errors.Is(err, io.ErrClosedPipe) {
				o.err = fmt.Errorf("the program's output to %s was lost: %w", o.name, err)
			}
			return
		}
		if n == len(buffer) && n < 64<<10 {
			buffer = make([]byte, 64<<10)
		}
	}
	// Closing now would race the kill with a SIGPIPE.
	_, _ = io.Copy(io.Discard, struct{ io.Reader }{o.from})
}

// cancelGrace is how long a run that is cancelled or out of time waits for a caller who is not reading.
const cancelGrace = time.Second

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
	case <-time.After(cancelGrace):
		return false
	}
}

func (o *output) record(fd int, result *Result) {
	result.Truncated = result.Truncated || o.truncated
	if o.captured == nil {
		return
	}
	text, whole := &result.Stdout, &result.StdoutBase64
	if fd == 2 {
		text, whole = &result.Stderr, &result.StderrBase64
	}
	if *text = o.captured.String(); !utf8.ValidString(*text) {
		*whole = []byte(*text)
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
			poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, -1)
		case unix.EINTR:
		default:
			return written, err
		}
	}
	return written, nil
}
