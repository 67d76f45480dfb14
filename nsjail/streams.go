package nsjail

import (
	"context"
	"errors"
	"os"
	"reflect"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// streams connects the program to the caller's stdin, stdout and stderr.
//
// A descriptor carries more than its bytes: through it a file can be reopened
// for writing or have its mode changed, a socket can be connected elsewhere,
// and a terminal can be typed into. So only anonymous pipes and the likes of
// /dev/null are handed over. All else is copied through something of our own.
type streams struct {
	run      *run
	terminal *terminal
	outputs  [3]*output // by descriptor; nil where nothing is relayed
	// settle stops feeding stdin and leaves the caller's just past what the program read.
	settle       func()
	pipes        []int // the caller's, which the program uses directly
	stopWidening func()
	owned        []*os.File
}

func openStreams(r *run) (s *streams, err error) {
	s = &streams{run: r, settle: func() {}}
	callers := [3]any{r.cmd.Stdin, r.cmd.Stdout, r.cmd.Stderr}
	var hosts [3]*hostStream
	for i, caller := range callers {
		if file, ok := caller.(*os.File); ok {
			if hosts[i], err = s.inspect(file); err != nil {
				return s, err
			}
		}
	}
	if s.terminal, err = planTerminal(r, hosts); err != nil {
		return s, err
	}
	if !s.terminal.serves(0) {
		if r.spawn.Streams[0], err = s.openInput(r.cmd.Stdin, hosts[0]); err != nil {
			return s, err
		}
	}
	if !s.terminal.serves(1) {
		if r.spawn.Streams[1], err = s.openOutput(1, r.cmd.Stdout, hosts[1]); err != nil {
			return s, err
		}
	}
	switch {
	case s.terminal.serves(2):
	case s.outputs[1] != nil && (hosts[1].sameAs(hosts[2]) || sameWriter(callers[1], callers[2])):
		r.spawn.Streams[2] = r.spawn.Streams[1] // one pipe keeps the order of 2>&1
	default:
		r.spawn.Streams[2], err = s.openOutput(2, r.cmd.Stderr, hosts[2])
	}
	return s, err
}

// A hostStream is a stream of the caller's that is a descriptor.
type hostStream struct {
	fd   int // our duplicate
	file *os.File
	stat unix.Stat_t
}

func (s *streams) inspect(file *os.File) (host *hostStream, err error) {
	host = new(hostStream)
	if host.file, err = duplicate(int(file.Fd())); err != nil {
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

func (h *hostStream) sameAs(other *hostStream) bool {
	return h != nil && other != nil && h.stat.Dev == other.stat.Dev && h.stat.Ino == other.stat.Ino
}

func sameWriter(a, b any) bool { return a != nil && reflect.ValueOf(a).Comparable() && a == b }

// handOver returns a descriptor for the program to use directly, or nil if
// that would not be safe or could not be reopened as /dev/stdin and so on.
func (s *streams) handOver(host *hostStream, right uint32) (*os.File, error) {
	var fs unix.Statfs_t
	switch {
	case host.is(unix.S_IFCHR) && unix.Major(host.stat.Rdev) == 1 && slices.Contains(harmlessDevices, unix.Minor(host.stat.Rdev)):
	case s.run.cmd.inSession(): // a process left running would hold the caller's pipe open
		return nil, nil
	case !host.is(unix.S_IFIFO) || unix.Fstatfs(host.fd, &fs) != nil || fs.Type != unix.PIPEFS_MAGIC:
		return nil, nil
	case int(host.stat.Uid) != s.run.identity.uid && host.stat.Mode&right == 0 &&
		(!s.run.identity.stranger || unix.Fchmod(host.fd, host.stat.Mode&0o777|right) != nil):
		return nil, nil
	default:
		s.pipes = append(s.pipes, host.fd)
	}
	return duplicate(host.fd)
}

// harmlessDevices are the minor numbers of null, zero, full, random and urandom.
var harmlessDevices = []uint32{3, 5, 7, 8, 9}

// newPipe returns a pipe that the program may reopen with the given right.
func (s *streams) newPipe(right uint32) (reader, writer *os.File, err error) {
	if reader, writer, err = pipe(); err == nil && s.run.identity.stranger {
		_ = unix.Fchmod(int(reader.Fd()), 0o600|right)
	}
	return reader, writer, err
}

// handedOver closes our copies of the program's ends.
func (s *streams) handedOver() { wire.CloseAll(s.run.spawn.Streams[:]...) }

// start begins relaying, now that the program runs.
func (s *streams) start(master *os.File) {
	s.stopWidening = widenWhenBusy(s.pipes)
	if s.terminal != nil {
		s.outputs[0] = s.newOutput("the terminal", s.terminal.start(master), descriptorWriter{s.terminal.screen.file})
	}
	for _, output := range s.outputs {
		if output != nil {
			go output.relay(func() { s.run.end(StatusOutput) })
		}
	}
}

// finish drains the output once every process is dead, and puts what was
// captured in the result. It returns an error if output was lost, and says
// if the caller had still not read it when ctx ended.
func (s *streams) finish(ctx context.Context, result *Result) (stalled bool, err error) {
	s.stopWidening()
	s.settle()
	s.terminal.stopInput()
	for fd, output := range s.outputs {
		if output == nil {
			continue
		}
		if !output.wait(ctx) {
			stalled, s.owned = true, nil // the relay is still writing to one; their finalizers will close them
			continue
		}
		output.record(fd, result)
		err = errors.Join(err, output.err)
	}
	s.terminal.restore(!stalled)
	wire.CloseAll(s.owned...)
	return stalled, err
}

// abandon undoes openStreams, for a program that never ran.
func (s *streams) abandon() {
	s.handedOver()
	s.settle()
	for _, output := range s.outputs {
		if output != nil {
			output.from.Close()
		}
	}
	wire.CloseAll(s.owned...)
}
