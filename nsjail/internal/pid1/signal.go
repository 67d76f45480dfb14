package pid1

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/nsjail/internal/wire"
)

func (s *sandbox) handleRequest() error {
	var request wire.Request
	switch err := s.supervisor.Receive(&request); {
	case err != nil:
		return fmt.Errorf("hear from the supervisor: %w", err)
	case s.session && request.Command != nil:
		s.startCommand(request.Command)
	case s.session && request.KillMarked != 0:
		s.kill(&command{mark: request.KillMarked, hungUp: true, exited: new(wire.Exited)})
	case s.session:
		return s.endSession()
	case request.Signal == nil:
		return errors.New("PID 1 was sent something other than a signal")
	default:
		s.signal(s.running[0], request.Signal)
	}
	return nil
}

// reportStopped must not wait: a program can stop itself faster than a
// supervisor, which may be stopped too, reads of it.
func (c *command) reportStopped() {
	if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(c.conn.File.Fd()), Events: unix.POLLOUT}}, 0); n > 0 && c.killedAt.IsZero() {
		_ = c.conn.Send(&wire.Report{Stopped: true})
	}
}

func (s *sandbox) signal(c *command, signal *wire.Signal) {
	number := signal.Number
	switch {
	case c.leader && number == unix.SIGTSTP: // which Linux discards for an orphaned group
		number = unix.SIGSTOP
	case c.leader && number == unix.SIGHUP && c.Terminal != nil: // which a leader ignores; see steps.Program
		number = unix.SIGKILL
	}
	switch {
	case signal.Target == wire.Everyone && number == unix.SIGKILL:
		s.kill(c)
	case signal.Target == wire.Everyone:
		c.suspension = nil
		// A session's own process goes on polling while a command's caller is stopped.
		if number == unix.SIGSTOP && !s.session {
			c.suspension = &suspension{since: time.Now()}
		}
		c.signalAll(number)
	case signal.Target == wire.Program || unix.Kill(-c.pid, number) != nil:
		_ = unix.Kill(c.pid, number)
	}
}

// kill ends the command's processes. In a session, the loop goes on killing until none is left.
func (s *sandbox) kill(c *command) {
	if c.killedAt.IsZero() {
		c.killedAt = time.Now()
		c.cut = s.openForWriting(func() []int {
			pids, _ := c.processes()
			return pids
		}, !c.hungUp)
		if s.session {
			s.dying = append(s.dying, c)
		}
	}
	if s.session && c.pid != 0 {
		// These two reach a process that has changed its mark.
		_ = unix.Kill(-c.pid, unix.SIGKILL)
		if c.exited == nil {
			_ = unix.Kill(c.pid, unix.SIGKILL)
		}
	}
	c.signalAll(unix.SIGKILL)
}

// signalAll signals the command's processes. In a session it reports whether there may have been any.
func (c *command) signalAll(number unix.Signal) (found bool) {
	if c.mark == 0 {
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
		if c.mark != 0 && unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == unix.ESRCH {
			found = true
		} else if limit.Max == c.mark || c.mark == wire.AnyMark {
			pids, found = append(pids, pid), true
		}
	}
	return pids, found
}

// A suspension is a sandbox that was stopped along with its supervisor, by Ctrl-Z.
// A timer can continue a process, which would then run with nobody to poll its limits.
type suspension struct {
	since   time.Time
	pids    []int
	cpuTime time.Duration
}

// ranOn reports whether the sandbox has done any work since it came to a stop.
func (s *suspension) ranOn() bool {
	if time.Since(s.since) < wire.Tick { // a fork may have been under way
		return false
	}
	var proc procfs.Reader
	var used time.Duration
	pids := processes()
	for _, pid := range pids {
		stat, _ := procfs.ParseStat(proc.Read(strconv.Itoa(pid) + "/stat"))
		used += stat.Own + stat.Children
	}
	if s.pids == nil {
		s.pids, s.cpuTime = pids, used
	}
	return used-s.cpuTime > wire.StoppingCPUTime || slices.ContainsFunc(pids, func(pid int) bool { return !slices.Contains(s.pids, pid) })
}
