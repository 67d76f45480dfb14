package stdio

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/sandbox"
)

// A tail is an output that may never reach its end, since a background process
// can hold it. Once the command is over it gives what is waiting, and no more.
type tail struct {
	file    *os.File
	session sandbox.Drainer
	over    bool
	left    int  // how much may still be from before the command's end
	held    bool // by some process, still
}

// terminalBytes is more than a terminal holds, which it cannot be asked.
const terminalBytes = 128 << 10

func (t *tail) Read(buffer []byte) (int, error) {
	if !t.over {
		n, err := t.file.Read(buffer)
		if t.over = errors.Is(err, os.ErrDeadlineExceeded); !t.over {
			return n, err
		}
		if t.left, err = unix.FcntlInt(t.file.Fd(), unix.F_GETPIPE_SZ, 0); err != nil {
			t.left = terminalBytes
		}
		t.held = true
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
