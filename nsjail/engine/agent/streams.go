package agent

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/transport"
	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/wire"
)

// streams join a command's pipes and terminal to the engine. Each array is indexed as transport.Totals.Bytes is.
type streams struct {
	engine [4]*transport.Stream
	// ours do not block. theirs are the program's ends, and slave is its terminal.
	ours    [4]*os.File
	theirs  []*os.File
	slave   *os.File
	input   *input
	outputs [4]*output
}

// open returns the program's three descriptors.
func (s *streams) open(c *command) (files [3]*os.File, err error) {
	a := c.agent
	if c.Terminal != nil {
		if s.ours[transport.TerminalIndex], s.slave, err = a.openTerminal(c.Terminal, c.Sole); err != nil {
			return files, wire.StepOther.Fail("open the program's terminal", err)
		}
		s.theirs = append(s.theirs, s.slave)
	}
	for fd, kind := range c.Streams {
		files[fd] = map[transport.StreamKind]*os.File{
			transport.Null: a.null, transport.Terminal: s.slave, transport.SameAsStdout: files[1], transport.Helper: a.self,
		}[kind]
		if kind != transport.Pipe {
			continue
		}
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return files, wire.StepOther.Fail("make a pipe", err)
		}
		theirs, ours := ends[min(fd, 1)], ends[1-min(fd, 1)]
		_ = unix.Fchown(theirs, a.Owner, a.Owner) // so that /dev/stdout and the like work
		_ = unix.SetNonblock(ours, true)
		files[fd], s.ours[fd] = os.NewFile(uintptr(theirs), "stream"), os.NewFile(uintptr(ours), "stream")
		s.theirs = append(s.theirs, files[fd])
	}
	return files, nil
}

func (s *streams) handedOver() { wire.CloseAll(s.theirs...) }

// close is for streams that were never started.
func (s *streams) close() {
	wire.CloseAll(s.ours[:]...)
	for _, stream := range s.engine {
		if stream != nil {
			_ = stream.Reset()
		}
	}
}

func (s *streams) start(c *command) {
	for i, stream := range s.engine {
		switch {
		case stream == nil:
		case i == 0:
			s.input = &input{pipe: s.ours[i]}
			go s.input.feed(stream)
		default:
			s.outputs[i] = &output{file: s.ours[i], counted: make(chan int64, 1)}
			go s.outputs[i].copy(stream)
		}
	}
	if master := s.ours[transport.TerminalIndex]; master != nil {
		go c.passKeys(s.engine[transport.TerminalIndex], master)
	}
}

// totals waits until all that has been written so far is on its way.
func (s *streams) totals() *transport.Totals {
	totals := new(transport.Totals)
	if s.input != nil {
		totals.Bytes[0], _ = s.input.progress()
	}
	for _, o := range s.outputs {
		if o != nil {
			_ = o.file.SetReadDeadline(time.Unix(1, 0))
		}
	}
	for i, o := range s.outputs {
		if o != nil {
			totals.Bytes[i] = <-o.counted
		}
	}
	return totals
}

// An output copies a pipe or a terminal to the engine. A deadline on the file asks it to send what is there, and count.
type output struct {
	file    *os.File
	counted chan int64
}

func (o *output) copy(stream *transport.Stream) {
	// maxWaiting is the most that a pipe holds, and so bounds the wait for a process that never stops writing.
	const maxWaiting = 1 << 20
	buffer, sent := make([]byte, 32<<10), int64(0)
	pass := func(n int, err error) bool {
		if err == nil && n > 0 {
			n, err = stream.Write(buffer[:n])
			sent += int64(n)
		}
		return err == nil && n > 0
	}
	for {
		n, err := o.file.Read(buffer)
		if os.IsTimeout(err) {
			for most := sent + maxWaiting; sent < most && pass(readNow(o.file, buffer)); {
				continue
			}
			o.counted <- sent
			_ = o.file.SetReadDeadline(time.Time{})
		} else if !pass(n, err) {
			break
		}
	}
	o.file.Close()
	_ = stream.CloseWrite()
	select {
	case o.counted <- sent:
	default:
	}
}

func readNow(file *os.File, buffer []byte) (n int, err error) {
	err = descriptor.Control(file, func(fd int) (err error) {
		n, err = unix.Read(fd, buffer)
		return err
	})
	return n, err
}
