package pid1

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// A command is one program, with all that descends from it.
type command struct {
	launch
	began time.Time

	diskFull, timedOut, hungUp, ranOn bool
	suspension                        *suspension
	// killedAt is when its processes were first killed, and cut what they were writing.
	killedAt time.Time
	cut      []string
	exited   *wire.Exited
}

// reportStopped must not wait: a program can stop itself faster than a
// supervisor, which may be stopped too, reads of it.
func (c *command) reportStopped() {
	if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(c.line.File.Fd()), Events: unix.POLLOUT}}, 0); n > 0 && c.killedAt.IsZero() {
		_ = c.line.Send(&wire.Report{Stopped: true})
	}
}

func (l *loop) signal(c *command, signal *wire.Signal) {
	number := signal.Number
	switch {
	case c.leads && number == unix.SIGTSTP: // which Linux discards for a leader
		number = unix.SIGSTOP
	case c.leads && number == unix.SIGHUP && c.terminal != nil: // which it ignores
		number = unix.SIGKILL
	}
	switch {
	case signal.Target == wire.Everyone && number == unix.SIGKILL:
		l.kill(c)
	case signal.Target == wire.Everyone:
		// A session's own process goes on polling while a command's caller is stopped.
		if c.suspension = nil; number == unix.SIGSTOP && !c.inSession() {
			c.suspension = &suspension{since: time.Now()}
		}
		c.signalAll(number)
	case signal.Target == wire.Program || unix.Kill(-c.pid, number) != nil:
		_ = unix.Kill(c.pid, number)
	}
}

// kill ends the command's processes. In a session, the loop goes on killing until none is left.
func (l *loop) kill(c *command) {
	if c.killedAt.IsZero() {
		c.killedAt = time.Now()
		c.cut = l.openForWriting(func() []int {
			pids, _ := c.processes()
			return pids
		}, !c.hungUp)
		if c.inSession() {
			l.dying = append(l.dying, c)
		}
	}
	if c.inSession() && c.pid != 0 {
		// These two hold for a process that has changed its mark.
		if _ = unix.Kill(-c.pid, unix.SIGKILL); c.exited == nil {
			_ = unix.Kill(c.pid, unix.SIGKILL)
		}
	}
	c.signalAll(unix.SIGKILL)
}

// signalAll signals the command's processes. In a session it reports whether there may have been any.
func (c *command) signalAll(number unix.Signal) (found bool) {
	if !c.inSession() {
		signalEveryone(number)
		return false
	}
	pids, found := c.processes()
	for _, pid := range pids {
		_ = unix.Kill(pid, number)
	}
	return found
}

// processes lists the command's own. found also counts one that went as it was
// looked at, since it may have forked first.
func (c *command) processes() (pids []int, found bool) {
	for _, pid := range processes() {
		var limit unix.Rlimit
		if c.inSession() && unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == unix.ESRCH {
			found = true
		} else if limit.Max == c.mark || c.mark == wire.AnyMark {
			pids, found = append(pids, pid), true
		}
	}
	return pids, found
}

// marked is the limit on file locks whose hard value is a command's mark. The soft one stays the caller's.
func marked(mark uint64) unix.Rlimit {
	var own unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_LOCKS, &own)
	return lowered(unix.RLIMIT_LOCKS, own.Cur, mark)
}
