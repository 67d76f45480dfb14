package pid1

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// startSession puts PID 1 under the layers that every command shares. They are
// applied once, to the thread that forks, so PID 1 need not keep the right to
// apply them. It also puts all commands in one Landlock domain, where they can
// signal and reach each other.
func (s *sandbox) startSession(spawn *wire.Spawn) error {
	s.session, s.shielded = true, len(spawn.InitFilters) > 0
	wire.CloseAll(append(append(spawn.Streams[:], spawn.CgroupDir), spawn.CgroupJoins...)...)
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return os.NewSyscallError("create the cgroup namespace", err)
	}
	list := script.New()
	fork.EmptyBoundingSet(list, 0)
	if err := list.Run(); err != nil {
		return err
	}
	if err := s.confine(spawn.InitFilters); err != nil {
		return err
	}
	if s.Landlock != nil {
		if _, _, errno := unix.RawSyscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(s.ruleset), 0, 0); errno != 0 {
			return wire.StepLandlock.Fail("apply the Landlock ruleset", errno)
		}
		unix.Close(s.ruleset)
	}
	return s.supervisor.Send(&wire.Report{Started: new(wire.Started)})
}

// pollWithCommands polls the commands' sockets after those given, and handles what they say.
func (s *sandbox) pollWithCommands(polled []unix.PollFd) ([]unix.PollFd, error) {
	first := len(polled)
	listening := slices.DeleteFunc(slices.Clone(s.running), func(c *command) bool { return c.hungUp })
	for _, c := range listening {
		polled = append(polled, unix.PollFd{Fd: int32(c.conn.File.Fd()), Events: unix.POLLIN})
	}
	timeout := wire.Tick
	if len(s.dying) > 0 {
		timeout = time.Millisecond
	} else if len(s.running) == 0 {
		timeout = -time.Millisecond
	}
	_, err := unix.Poll(polled, int(timeout.Milliseconds()))
	for i, c := range listening {
		if polled[first+i].Revents != 0 {
			s.handleCommandRequest(c)
		}
	}
	return polled, err
}

// endSession kills every command, which learns of the end when its socket closes.
func (s *sandbox) endSession() error {
	whole := &command{exited: &wire.Exited{DiskFull: s.diskFull()}}
	for _, c := range s.running {
		c.hungUp = true
		s.kill(c)
	}
	for _, c := range s.dying {
		whole.cut = append(whole.cut, c.cut...)
	}
	return s.end(whole)
}

// startCommand forks a command, or reports why it cannot.
func (s *sandbox) startCommand(request *wire.Command) {
	c := &command{Spawn: &request.Spawn, mark: request.Mark, conn: &wire.Conn{File: request.Socket}}
	if c.Terminal != nil && s.terminalOwner == nil {
		s.terminalOwner = c
	}
	c.leader, c.Shielded = s.terminalOwner != c, s.shielded
	if err := s.start(c); err != nil {
		s.finishCommand(c, &wire.Report{Failure: wire.Classify(err)})
	}
}

// handleCommandRequest passes on a signal. End of file means that nobody waits for the command any more.
func (s *sandbox) handleCommandRequest(c *command) {
	var request wire.Request
	if c.conn.Receive(&request) == nil && request.Signal != nil {
		s.signal(c, request.Signal)
		return
	}
	c.hungUp = true
	c.restoreOuter()
	s.kill(c)
}

// commandEnded follows a program's end. What it leaves running stays, unless it was killed.
func (s *sandbox) commandEnded(c *command) {
	if c.exited.Status != 0 && c.MaxTasks > 0 {
		c.exited.Stragglers = len(processes())
	}
	if c.exited.Killed() {
		s.kill(c)
	} else if c.killedAt.IsZero() {
		s.finishCommand(c, &wire.Report{Exited: c.exited})
	}
}

// finishKill kills what is left of a dying command, and reports whether it is done with.
func (s *sandbox) finishKill(c *command) bool {
	const killTimeout = 3 * time.Second // bounds the wait for its processes to be gone
	alive := c.signalAll(unix.SIGKILL)
	if c.exited == nil || alive && time.Since(c.killedAt) < killTimeout {
		return false
	}
	s.logCut(c.cut)
	if c.conn != nil {
		s.finishCommand(c, &wire.Report{Exited: c.exited})
	}
	return true
}

// finishCommand lets go of a command, and makes its last report.
func (s *sandbox) finishCommand(c *command, report *wire.Report) {
	if c.slave != nil && !c.leader {
		// Giving up a terminal hangs up its foreground, so PID 1 takes that first.
		_ = unix.IoctlSetPointerInt(int(c.slave.Fd()), unix.TIOCSPGRP, unix.Getpgrp())
		_ = unix.IoctlSetInt(int(c.slave.Fd()), unix.TIOCNOTTY, 0)
	}
	wire.CloseAll(c.master, c.slave)
	if !c.leader {
		s.terminalOwner = nil
	}
	if c.Terminal != nil {
		wire.CloseAll(c.Terminal.Outer)
	}
	_ = c.conn.Send(report)
	c.conn.Close()
}
