package relay

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/transport"
	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A hostTerminal is the one that a native program would have. It is made raw,
// and a terminal in the guest, with the modes that this one had, does all the work.
type hostTerminal struct {
	wire.Terminal
	file *os.File
}

func takeTerminal(file *os.File) (t *hostTerminal, err error) {
	t = new(hostTerminal)
	if t.file, err = descriptor.Pollable(file); err != nil {
		return nil, err
	}
	t.Size = t.size()
	return t, descriptor.Control(t.file, func(fd int) error {
		modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		if err != nil {
			return err
		}
		t.Modes = *modes
		raw := unix.Termios{Cflag: modes.Cflag}
		raw.Cc[unix.VMIN] = 1
		return unix.IoctlSetTermios(fd, unix.TCSETS, &raw)
	})
}

func (t *hostTerminal) size() (size unix.Winsize) {
	_ = descriptor.Control(t.file, func(fd int) error {
		now, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ)
		if err == nil {
			size = *now
		}
		return err
	})
	return size
}

// passKeys also polls the size: only a terminal's foreground hears of a change, and the engine may have many terminals.
func (t *hostTerminal) passKeys(stream *transport.Stream) {
	const sizeEvery = 100 * time.Millisecond
	defer stream.CloseWrite() //nolint:errcheck // which hangs up the guest's, if that is still there
	for buffer, last := make([]byte, 4096), t.Size; ; {
		_ = t.file.SetReadDeadline(time.Now().Add(sizeEvery))
		n, err := t.file.Read(buffer)
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		typed := transport.Typed{Keys: buffer[:n]}
		if size := t.size(); size != last {
			typed.Size, last = &size, size
		}
		if (n > 0 || typed.Size != nil) && wire.Write(stream, &typed) != nil {
			return
		}
	}
}
