package hosted

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// usualModes are those that Linux gives a new pseudo-terminal, with UTF-8 input.
func usualModes() unix.Termios {
	modes := unix.Termios{
		Iflag: unix.ICRNL | unix.IXON | unix.IUTF8,
		Oflag: unix.OPOST | unix.ONLCR,
		Cflag: unix.B38400 | unix.CS8 | unix.CREAD,
		Lflag: unix.ISIG | unix.ICANON | unix.ECHO | unix.ECHOE | unix.ECHOK | unix.ECHOCTL | unix.ECHOKE | unix.IEXTEN,
	}
	for function, key := range map[int]byte{
		unix.VINTR: 'C', unix.VQUIT: '\\', unix.VERASE: '?', unix.VKILL: 'U', unix.VEOF: 'D', unix.VSTART: 'Q', unix.VSTOP: 'S',
		unix.VSUSP: 'Z', unix.VREPRINT: 'R', unix.VDISCARD: 'O', unix.VWERASE: 'W', unix.VLNEXT: 'V',
	} {
		modes.Cc[function] = key ^ 0x40 // with Ctrl
	}
	modes.Cc[unix.VMIN] = 1
	return modes
}

// A keyboard is a terminal's input, which cannot be closed apart from its output.
type keyboard struct{ io.Writer }

func (keyboard) Close() error { return nil }

// A screen is a terminal's output. Linux gives EIO once no process has the other side open.
type screen struct{ io.ReadCloser }

func (s screen) Read(buffer []byte) (int, error) {
	n, err := s.ReadCloser.Read(buffer)
	if errors.Is(err, unix.EIO) {
		err = io.EOF
	}
	return n, err
}
