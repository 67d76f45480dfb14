// Package stdio connects a program to the caller's stdin, stdout and stderr.
//
// A descriptor carries more than its bytes: through it a file can be reopened
// for writing or have its mode changed, a socket can be connected elsewhere,
// and a terminal can be typed into. So only anonymous pipes and the likes of
// /dev/null are handed over. All else is copied through something of our own.
package stdio

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/identity"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A Config is the caller's streams, as in nsjail.Cmd, and what decides how they are passed on.
type Config struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Identity       identity.Identity
	Limits         plan.Limits
	InSession      bool
}

// Streams are the streams of one program.
type Streams struct {
	Config
	// Child is what the program starts with.
	Child sandbox.Streams

	process  sandbox.Process
	terminal *terminal
	outputs  [3]*output // by descriptor; nil where nothing is relayed
	// stopInput stops feeding stdin, and leaves the caller's just past what the program read.
	stopInput    func()
	pipes        []int // the caller's, which the program uses directly
	stopWidening func()
	owned        []*os.File
	// stopWanted says that the user, and not the program, asked for the next stop.
	stopWanted atomic.Bool
}

// Open makes the program's streams. Even if it fails, Finish or Abandon must follow.
func Open(config Config) (s *Streams, err error) {
	s = &Streams{Config: config, stopInput: func() {}, stopWidening: func() {}}
	var hosts [3]*hostStream
	for fd, caller := range [3]any{s.Stdin, s.Stdout, s.Stderr} {
		if file, ok := caller.(*os.File); ok {
			if hosts[fd], err = s.inspect(file); err != nil {
				return s, err
			}
		}
	}
	if slices.ContainsFunc(hosts[:], (*hostStream).isTerminal) {
		s.planTerminal(hosts)
	}
	for fd := range hosts {
		if s.terminal == nil || !s.Child.Terminal.Serves[fd] {
			if s.Child.Files[fd], err = s.open(fd, hosts); err != nil {
				return s, err
			}
		}
	}
	return s, nil
}

// open returns what the program gets as a descriptor, or nil for /dev/null.
func (s *Streams) open(fd int, hosts [3]*hostStream) (*os.File, error) {
	switch {
	case fd == 0 && s.Stdin == nil:
		return nil, nil
	case fd == 2 && s.outputs[1] != nil && s.sameOutput(hosts[1], hosts[2]):
		return s.Child.Files[1], nil // one pipe keeps the order of 2>&1
	case hosts[fd] != nil && (fd == 0 || !s.Limits.CapsAllOutput) && s.canHandOver(fd, hosts[fd]):
		return descriptor.Duplicate(hosts[fd].fd)
	case fd == 0:
		return s.relayInput(hosts[0])
	}
	return s.relayOutput(fd, hosts[fd])
}

// A hostStream is a stream of the caller's that is a descriptor.
type hostStream struct {
	fd   int // our duplicate
	file *os.File
	stat unix.Stat_t
}

func (s *Streams) inspect(file *os.File) (host *hostStream, err error) {
	host = new(hostStream)
	if host.file, err = descriptor.Duplicate(int(file.Fd())); err != nil {
		return nil, err
	}
	s.owned, host.fd = append(s.owned, host.file), int(host.file.Fd())
	if err := unix.Fstat(host.fd, &host.stat); err != nil {
		return nil, os.NewSyscallError("inspect "+file.Name(), err)
	}
	if host.is(unix.S_IFDIR) {
		return nil, errors.New(file.Name() + " is a folder, which would be a way out of the sandbox; share it with --ro")
	}
	return host, nil
}

func (h *hostStream) is(kind uint32) bool { return h != nil && h.stat.Mode&unix.S_IFMT == kind }

func (h *hostStream) isTerminal() bool {
	if !h.is(unix.S_IFCHR) {
		return false
	}
	_, err := unix.IoctlGetTermios(h.fd, unix.TCGETS)
	return err == nil
}

// rights are what a program needs in order to reopen each descriptor, as /dev/stdin and so on.
var rights = [3]uint32{unix.S_IROTH, unix.S_IWOTH, unix.S_IWOTH}

// canHandOver reports whether the program may use a stream directly, and readies a pipe for that.
func (s *Streams) canHandOver(fd int, host *hostStream) bool {
	var fs unix.Statfs_t
	switch mode := host.stat.Mode; {
	case host.is(unix.S_IFCHR):
		harmless := []uint32{3, 5, 7, 8, 9} // null, zero, full, random and urandom
		return unix.Major(host.stat.Rdev) == 1 && slices.Contains(harmless, unix.Minor(host.stat.Rdev))
	case s.InSession: // a process left running would hold the caller's pipe open
		return false
	case !host.is(unix.S_IFIFO) || unix.Fstatfs(host.fd, &fs) != nil || fs.Type != unix.PIPEFS_MAGIC:
		return false
	case int(host.stat.Uid) != s.Identity.UID && mode&rights[fd] == 0 && (!s.Identity.RemapRoot || unix.Fchmod(host.fd, mode&0o777|rights[fd]) != nil):
		return false
	}
	s.pipes = append(s.pipes, host.fd)
	return true
}

// HandedOver closes our copies of the program's ends.
func (s *Streams) HandedOver() { wire.CloseAll(s.Child.Files[:]...) }

// Start begins relaying, now that the program runs. master is its terminal's, if it has one.
func (s *Streams) Start(process sandbox.Process, master *os.File) {
	s.process = process
	if len(s.pipes) > 0 {
		s.stopWidening = widenWhenBusy(s.pipes)
	}
	if s.terminal != nil {
		s.outputs[0] = s.newOutput("the terminal", s.terminal.start(master), descriptorWriter{s.terminal.screen.file})
	}
	for _, output := range s.outputs {
		if output != nil {
			output.start(process)
		}
	}
}

// Finish drains the output once the process has ended, until ctx does. It adds
// to exit what became of the output, and returns what was captured, by descriptor.
func (s *Streams) Finish(ctx context.Context, exit *sandbox.Exit) (captured [3]string) {
	s.stopWidening()
	s.stopInput()
	if s.outputs != [3]*output{} {
		captured = s.finishOutputs(ctx, exit)
	}
	if !exit.Stalled { // or a relay is still writing to one; their finalizers will close them
		wire.CloseAll(s.owned...)
	}
	return captured
}

// Interrupted reports whether Ctrl-C was typed at a terminal that controls us, while it was raw and so signalled nobody.
func (s *Streams) Interrupted() bool { return s.terminal != nil && s.terminal.interrupted }

// widenWhenBusy enlarges pipes once bulk data flows through one. The scheduler
// treats the sandbox as a group of its own, which makes each hand-over of a
// buffer dearer than in a bare pipeline. Idle pipes are left alone, since a
// user's pipes have one budget between them.
func widenWhenBusy(pipes []int) (stop func()) {
	const busyPipeBytes = 16 << 10
	busy := func(pipe int) bool {
		waiting, _ := unix.IoctlGetInt(pipe, unix.TIOCINQ)
		return waiting >= busyPipeBytes
	}
	stopping := make(chan struct{})
	go func() {
		for pause := 5 * time.Millisecond; ; pause = min(pause*5/4, time.Second) {
			select {
			case <-stopping:
				return
			case <-time.After(pause):
			}
			if slices.ContainsFunc(pipes, busy) {
				break
			}
		}
		widen(pipes)
		<-stopping
	}()
	return func() { stopping <- struct{}{} }
}
