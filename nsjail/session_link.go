package nsjail

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// A sessionRequest goes from a command's supervisor to the session. One field is set.
type sessionRequest struct {
	Order  *order
	Signal *wire.Signal
	// Leftover is an output that a background process still holds.
	Leftover *os.File
	// Done says that the supervisor has seen the command to its end. Without it
	// the session takes the supervisor for killed, and ends what the command left.
	Done bool
}

// An order is a program to run, under limits and a profile already checked against the terms.
type order struct {
	Spawn   wire.Spawn
	Limits  Limits
	CPUTime time.Duration
	Profile string
}

// A sessionReport is PID 1's, with what the session knows besides.
type sessionReport struct {
	Report      wire.Report
	Denials     []Denial
	Connections []Connection
	Warning     string
	// Ending is why the session killed the command, if it did.
	Ending Status
}

// A sessionLine carries one command's messages, within this process or over a socket.
type sessionLine interface {
	send(*sessionRequest) error
	receive() (*sessionReport, error)
	// hangUp kills the command if it is still running.
	hangUp()
}

// A link is the room of a command in a session.
type link struct {
	run     *run
	line    sessionLine
	terms   *terms
	greeted bool
	started bool
	pending bool // the session has an order, and has yet to say how it ended
	tails   []*tail
}

// join takes the place of plan and prepare: the room is already there.
func (r *run) join() (err error) {
	l := &link{run: r}
	if s := r.cmd.session; s != nil {
		l.line, l.terms = &member{session: s}, &s.terms
	} else if l.line, l.terms, err = dialCommand(r.ctx, r.cmd.Policy.Session); err != nil {
		return err
	}
	r.atClose(func() {
		if l.started && !l.pending {
			_ = l.line.send(&sessionRequest{Done: true})
		}
		l.line.hangUp()
	})
	own := *r.cmd
	r.cmd = &own
	if r.spec, err = l.terms.resolve(r.cmd); err != nil {
		return err
	}
	r.room, r.result.Limits = l, r.limits
	r.limiter = &limiter{spec: r.spec, lacks: l.terms.Lacks} // which only describes: the session enforces
	r.atEnd(func() {
		if l.started {
			r.result.Layers = l.terms.Layers
			r.result.Layers.Seccomp = r.profile
			r.result.Enforcement[limitDisk] = l.terms.DiskEnforcement
		}
	})
	return r.call(r.onPrepare)
}

func (l *link) send(request *wire.Request) error {
	r := l.run
	err := l.line.send(&sessionRequest{Order: &order{*request.Spawn, r.limits, r.policy.CPUTime, r.profile}})
	l.pending = err == nil
	return err
}

func (l *link) receive() (*wire.Report, error) {
	if !l.greeted {
		l.greeted = true
		return &wire.Report{Ready: &wire.Ready{LandlockABI: l.terms.Layers.LandlockABI}}, nil
	}
	heard, err := l.line.receive()
	l.pending = err == nil && heard.Report.Failure == nil && heard.Report.Exited == nil
	if err != nil {
		return nil, err
	} else if heard.Report.Failure != nil {
		return nil, heard.Report.Failure
	}
	l.started = true
	for _, denial := range heard.Denials {
		l.run.denials.add(denial)
	}
	l.run.result.Connections = append(l.run.result.Connections, heard.Connections...)
	if heard.Warning != "" {
		l.run.report(heard.Warning)
	}
	if heard.Ending != "" {
		l.run.end(heard.Ending)
	}
	return &heard.Report, nil
}

func (l *link) signal(number unix.Signal, target wire.Target) {
	_ = l.line.send(&sessionRequest{Signal: &wire.Signal{Number: number, Target: target}})
}

func (l *link) kill() { l.line.hangUp() }

func (l *link) destroy() {
	if l.kill(); l.pending {
		_, _ = l.line.receive()
	}
	l.release()
}

// release has the outputs end with what has been written so far.
func (l *link) release() (wait func()) {
	for _, t := range l.tails {
		_ = t.file.SetReadDeadline(l.run.began)
	}
	return func() {}
}

// outputSource returns what a relay should read one of the program's streams from.
func (r *run) outputSource(file *os.File) io.ReadCloser {
	l, ok := r.room.(*link)
	if !ok {
		return file
	}
	l.tails = append(l.tails, &tail{file: file, line: l.line})
	return l.tails[len(l.tails)-1]
}

// A tail is an output that may never reach its end, since a background process
// can hold it. Once the command is over it gives what is waiting, and no more.
type tail struct {
	file *os.File
	line sessionLine
	over bool
	left int  // how much may still be from before the command's end
	held bool // by some process, still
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
		if leftover, err := duplicate(int(t.file.Fd())); err == nil {
			_ = t.line.send(&sessionRequest{Leftover: leftover})
		}
	}
	return t.file.Close()
}
