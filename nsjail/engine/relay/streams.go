package relay

import (
	"context"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/transport"
	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/wire"
)

// streams are a command's three descriptors and its terminal, each with its stream to the guest.
type streams struct {
	kinds    [3]transport.StreamKind
	files    [3]*os.File // nil unless it is a Pipe
	terminal *hostTerminal
	guest    [4]*transport.Stream
	input    *input
	written  [4]counter
}

func newStreams(spawn wire.Spawn, terminal *hostTerminal) *streams {
	s := &streams{terminal: terminal}
	var stats [3]unix.Stat_t
	for fd, file := range spawn.Streams {
		stat := &stats[fd]
		if file != nil {
			_ = descriptor.Control(file, func(fd int) error { return unix.Fstat(fd, stat) })
		}
		switch kind := stat.Mode & unix.S_IFMT; {
		case file == nil && terminal != nil && terminal.Serves[fd]:
			s.kinds[fd] = transport.Terminal
		case file == nil, kind == unix.S_IFCHR && stat.Rdev == unix.Mkdev(1, 3):
		case fd == 2 && kind == unix.S_IFREG && spawn.Args[0] == helper.JobPath:
			s.kinds[fd] = transport.Helper
		case fd == 2 && s.kinds[1] == transport.Pipe && stat.Dev == stats[1].Dev && stat.Ino == stats[1].Ino:
			s.kinds[fd] = transport.SameAsStdout
		default:
			s.kinds[fd], s.files[fd], file = transport.Pipe, file, nil
		}
		wire.CloseAll(file)
	}
	return s
}

func (s *streams) open(link *transport.Link) (err error) {
	for i := range s.guest {
		if i == transport.TerminalIndex && s.terminal != nil || i < len(s.files) && s.files[i] != nil {
			if s.guest[i], err = link.OpenStream(context.Background()); err != nil {
				return err
			}
		}
	}
	return nil
}

// close is for streams that were never started.
func (s *streams) close() {
	wire.CloseAll(s.files[:]...)
	if s.terminal != nil {
		s.terminal.file.Close()
	}
	for _, stream := range s.guest {
		if stream != nil {
			_ = stream.Reset()
		}
	}
}

// start copies each stream until one of its sides ends, which may be long after the program does.
func (s *streams) start() {
	if s.files[0] != nil {
		s.input = startInput(s.files[0], s.guest[0])
	}
	for fd := 1; fd < len(s.files); fd++ {
		if s.files[fd] != nil {
			go s.copyOutput(fd, s.files[fd])
		}
	}
	if s.terminal != nil {
		go s.terminal.passKeys(s.guest[transport.TerminalIndex])
		go s.copyOutput(transport.TerminalIndex, s.terminal.file)
	}
}

// copyOutput ends with a reset, which breaks the program's pipe if our reader has gone.
func (s *streams) copyOutput(i int, to *os.File) {
	_, _ = transport.Copy(countingWriter{to, &s.written[i]}, s.guest[i])
	_ = s.guest[i].Reset()
	to.Close()
	s.written[i].finish()
}

type countingWriter struct {
	file    *os.File
	written *counter
}

func (w countingWriter) Write(data []byte) (int, error) {
	n, err := w.file.Write(data)
	w.written.add(int64(n))
	return n, err
}

// await returns once the program's output has been written, with stdin left just past what it read.
func (s *streams) await(totals *transport.Totals, cancel <-chan struct{}) {
	if s.input != nil {
		s.input.settle(totals.Bytes[0])
	}
	for i := 1; i < len(s.guest); i++ {
		if s.guest[i] != nil {
			s.written[i].await(totals.Bytes[i], cancel)
		}
	}
}
