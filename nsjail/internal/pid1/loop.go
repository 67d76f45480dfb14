package pid1

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// tick is the longest that the loop waits while a program runs. The scratch
// space is looked at that often, since a program that fills it often cleans up
// before it ends.
const tick = 50 * time.Millisecond

// A loop is all that PID 1 does once it is confined. It is one goroutine, which
// bounds the threads that it needs. Any error in it ends the sandbox.
type loop struct {
	*room
	supervisor *wire.Conn
	cutLog     *os.File

	// running are the programs that have yet to be reaped, and dying the commands
	// of a session whose processes are being killed.
	running, dying []*command
	// resident is set in a session, which forks one command after another.
	resident *resident

	// childEvent becomes readable when a child has ended or stopped. Nothing more
	// comes until lookAgain says that the loop has reaped or forked.
	childEvent int
	lookAgain  chan struct{}
}

func newLoop(r *room, supervisor *wire.Conn, cutLog *os.File) (*loop, error) {
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	return &loop{room: r, supervisor: supervisor, cutLog: cutLog, childEvent: event, lookAgain: make(chan struct{}, 1)},
		os.NewSyscallError("create an eventfd", err)
}

// startSole starts the one program of a sandbox that ends with it.
func (l *loop) startSole(spawn *wire.Spawn) error {
	return l.start(&command{launch: launch{Spawn: spawn, line: l.supervisor}})
}

func (l *loop) start(c *command) error {
	if err := l.spawn(&c.launch); err != nil {
		return err
	}
	c.began, l.running = time.Now(), append(l.running, c)
	l.resumeWatch()
	_ = c.reportStarted() // the loop sees a line that has closed
	return nil
}

// watchChildren stands in for a signalfd, which would need SIGCHLD blocked on
// threads where the runtime unblocks it.
func (l *loop) watchChildren() {
	for {
		err := unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT|unix.WALL, nil)
		if err != unix.ECHILD {
			_, _ = unix.Write(l.childEvent, []byte{1, 0, 0, 0, 0, 0, 0, 0})
		}
		<-l.lookAgain
	}
}

func (l *loop) resumeWatch() {
	select {
	case l.lookAgain <- struct{}{}:
	default:
	}
}

// errEnded stops the loop once its last report is made.
var errEnded = errors.New("the sandbox has ended")

func (l *loop) run() (err error) {
	go l.watchChildren()
	for err == nil {
		err = l.turn()
	}
	if err == errEnded {
		return nil
	}
	// Most often the supervisor was killed, and can do none of this.
	cut := l.openForWriting(processes, false)
	for _, c := range slices.Concat(l.running, l.dying) {
		c.terminal.restoreOuter()
		cut = append(cut, c.cut...)
	}
	endEveryone()
	l.logCut(cut)
	return err
}

// turn waits for something to happen, and deals with it.
func (l *loop) turn() error {
	const children, supervisor, firstLine = 0, 1, 2
	polled := []unix.PollFd{{Fd: int32(l.childEvent), Events: unix.POLLIN}, {Fd: SocketFD, Events: unix.POLLIN}}
	listening := slices.DeleteFunc(slices.Clone(l.running), func(c *command) bool { return !c.inSession() || c.hungUp })
	for _, c := range listening {
		polled = append(polled, unix.PollFd{Fd: int32(c.line.File.Fd()), Events: unix.POLLIN})
	}
	patience := tick
	if len(l.dying) > 0 {
		patience = time.Millisecond
	} else if len(l.running) == 0 {
		patience = -time.Millisecond
	}
	if _, err := unix.Poll(polled, int(patience.Milliseconds())); err != nil && err != unix.EINTR {
		return os.NewSyscallError("wait in PID 1", err)
	}
	for i, c := range listening {
		if polled[firstLine+i].Revents != 0 {
			l.obeyLine(c)
		}
	}
	if polled[children].Revents != 0 {
		if err := l.reap(); err != nil {
			return err
		}
	}
	if polled[supervisor].Revents != 0 {
		if err := l.obey(); err != nil {
			return err
		}
	}
	full := l.diskFull()
	for _, c := range l.running {
		c.diskFull = c.diskFull || full
		// This backs up the supervisor's own clock, which a stopped process cannot keep.
		if c.Timeout > 0 && time.Since(c.began) > c.Timeout && !c.timedOut {
			c.timedOut = true
			l.kill(c)
		} else if c.suspension.ranOn() {
			c.ranOn, c.suspension = true, nil
			l.kill(c)
		}
	}
	l.dying = slices.DeleteFunc(l.dying, l.finishOff)
	return l.checkThreads()
}

// obey carries out the supervisor's next request.
func (l *loop) obey() error {
	var request wire.Request
	switch err := l.supervisor.Receive(&request); {
	case err != nil:
		return fmt.Errorf("hear from the supervisor: %w", err)
	case l.resident != nil:
		return l.obeyInSession(&request)
	case request.Signal == nil:
		return errors.New("PID 1 was sent something other than a signal")
	}
	l.signal(l.running[0], request.Signal)
	return nil
}

// reap buries what has ended, and tells each program's line of it. A turn's share
// is bounded, so that a stream of orphans cannot keep the loop from its other work.
func (l *loop) reap() error {
	if _, err := unix.Read(l.childEvent, make([]byte, 8)); err != nil {
		return os.NewSyscallError("wait in PID 1", err)
	}
	defer l.resumeWatch()
	for range 256 {
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, err := unix.Wait4(-1, &status, unix.WALL|unix.WUNTRACED|unix.WNOHANG, &usage)
		if err == unix.ECHILD || err == nil && pid == 0 {
			break
		} else if err != nil {
			return os.NewSyscallError("wait in PID 1", err)
		}
		i := slices.IndexFunc(l.running, func(c *command) bool { return c.pid == pid })
		if i < 0 {
			continue
		}
		c := l.running[i]
		if status.Stopped() {
			c.reportStopped()
			continue
		}
		l.running = slices.Delete(l.running, i, i+1)
		c.exited = exitedWith(status, &usage)
		c.exited.DiskFull, c.exited.TimedOut, c.exited.Lasted = c.diskFull || l.diskFull(), c.timedOut, time.Since(c.began)
		if c.exited.RanOn = c.ranOn; !c.inSession() {
			return l.end(c)
		}
		l.commandEnded(c)
	}
	return nil
}

// end kills every process, and makes the sandbox's last report, which is c's.
func (l *loop) end(c *command) error {
	stragglers := endEveryone()
	l.logCut(c.cut)
	if c.terminal != nil {
		wire.CloseAll(c.terminal.slave)
	}
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &usage)
	all := exitedWith(0, &usage)
	c.exited.CPUTime, c.exited.LargestBytes, c.exited.Stragglers = all.CPUTime, all.LargestBytes, stragglers
	if err := l.supervisor.Send(&wire.Report{Exited: c.exited}); err != nil {
		c.terminal.restoreOuter()
		return err
	}
	return errEnded
}

func exitedWith(status unix.WaitStatus, usage *unix.Rusage) *wire.Exited {
	return &wire.Exited{Status: status, CPUTime: time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), LargestBytes: usage.Maxrss << 10}
}
