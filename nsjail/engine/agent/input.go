package agent

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/transport"
	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/wire"
)

// An input feeds a program's stdin.
type input struct {
	pipe *os.File

	mutex   sync.Mutex
	written int64
	// unread is how much was left in the pipe when it was last looked at.
	unread int
}

func (in *input) feed(stream *transport.Stream) {
	defer stream.Reset() //nolint:errcheck // which tells the engine that nothing more is read
	defer in.pipe.Close()
	defer in.progress()
	go func() {
		// Only a pipe that has lost its readers is ever readable at this end.
		if raw, err := in.pipe.SyscallConn(); err == nil {
			_ = raw.Read(func(fd uintptr) bool { return descriptor.Ready(int(fd), 0) != 0 })
		}
		_ = stream.SetReadDeadline(time.Unix(1, 0))
	}()
	for buffer := make([]byte, 64<<10); ; {
		n, err := stream.Read(buffer)
		if err != nil {
			in.awaitRead() // for the count of what was read, which a closed pipe cannot give
			return
		} else if !in.write(buffer[:n]) {
			return
		}
		if in.written <= transport.ExactBytes && (!in.awaitRead() || wire.Write(stream, &transport.Taken{Bytes: n}) != nil) {
			return
		}
	}
}

// write counts each part as it goes in, so that progress is right at any moment.
func (in *input) write(data []byte) bool {
	raw, err := in.pipe.SyscallConn()
	if err != nil {
		return false
	}
	waitErr := raw.Write(func(fd uintptr) bool {
		in.mutex.Lock()
		defer in.mutex.Unlock()
		for len(data) > 0 {
			var n int
			if n, err = unix.Write(int(fd), data); err != nil {
				break
			}
			data, in.written = data[n:], in.written+int64(n)
		}
		return err != unix.EAGAIN
	})
	return waitErr == nil && err == nil
}

// progress counts the bytes that have been read, and reports whether more may be.
func (in *input) progress() (read int64, hasReader bool) {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	_ = descriptor.Control(in.pipe, func(fd int) (err error) {
		hasReader = descriptor.Ready(fd, 0) == 0
		in.unread, err = unix.IoctlGetInt(fd, unix.TIOCINQ)
		return err
	})
	return in.written - int64(in.unread), hasReader
}

// awaitRead reports whether the pipe became empty. It polls, since no kernel tells a writer that.
func (in *input) awaitRead() bool {
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, wire.Tick) {
		if read, hasReader := in.progress(); read == in.written || !hasReader {
			return read == in.written
		}
		time.Sleep(pause)
	}
}
