package pid1

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// A resident is what the PID 1 of a session knows besides its commands.
//
// The part of the checklist that all commands share is done once, to the
// thread that forks them. So PID 1 need not keep the right to do it, and they
// are all in one Landlock domain, where they can signal and reach each other.
type resident struct {
	shielded bool
	// borrower is the command whose terminal controls PID 1's Unix session.
	// That can have just one, which no other command may share.
	borrower *command
}

// reside puts PID 1 under the layers that every command shares.
func (l *loop) reside(spawn *wire.Spawn) error {
	l.resident = &resident{shielded: len(spawn.InitFilters) > 0}
	wire.CloseAll(append(append(spawn.Streams[:], spawn.CgroupDir), spawn.CgroupJoins...)...)
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return os.NewSyscallError("create the cgroup namespace", err)
	}
	for capability := 0; knownCapability(capability); capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, uintptr(capability), 0, 0, 0); err != nil {
			return os.NewSyscallError("empty the bounding set", err)
		}
	}
	if err := l.confine(spawn.InitFilters); err != nil {
		return err
	}
	if l.ruleset >= 0 {
		if _, _, errno := unix.RawSyscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(l.ruleset), 0, 0); errno != 0 {
			return wire.StepLandlock.Fail("apply the Landlock ruleset", errno)
		}
		unix.Close(l.ruleset)
		l.ruleset = -1
	}
	return l.supervisor.Send(&wire.Report{Started: new(wire.Started)})
}

func (l *loop) obeyInSession(request *wire.Request) error {
	switch {
	case request.Command != nil:
		l.startCommand(request.Command)
		return nil
	case request.KillMarked != 0:
		l.kill(&command{launch: launch{mark: request.KillMarked}, hungUp: true, exited: new(wire.Exited)})
		return nil
	}
	// Each command learns of the session's end when its line closes.
	whole := &command{exited: &wire.Exited{DiskFull: l.diskFull()}}
	for _, c := range l.running {
		c.hungUp = true
		l.kill(c)
	}
	for _, c := range l.dying {
		whole.cut = append(whole.cut, c.cut...)
	}
	return l.end(whole)
}

// startCommand forks a command, or tells its line why not.
func (l *loop) startCommand(wanted *wire.Command) {
	c := &command{launch: launch{Spawn: &wanted.Spawn, mark: wanted.Mark, shielded: l.resident.shielded, line: &wire.Conn{File: wanted.Socket}}}
	if c.Terminal != nil && l.resident.borrower == nil {
		l.resident.borrower = c
	}
	c.leads = l.resident.borrower != c
	if err := l.start(c); err != nil {
		l.conclude(c, &wire.Report{Failure: failure(err)})
	}
}

// obeyLine passes on a signal. The end of the line means that nobody waits for the command any more.
func (l *loop) obeyLine(c *command) {
	var request wire.Request
	if c.line.Receive(&request) == nil && request.Signal != nil {
		l.signal(c, request.Signal)
		return
	}
	c.hungUp = true
	c.terminal.restoreOuter()
	l.kill(c)
}

// commandEnded follows a program's end. What it leaves running stays, unless it was killed.
func (l *loop) commandEnded(c *command) {
	if c.exited.Status != 0 && c.MaxTasks > 0 {
		c.exited.Stragglers = len(processes())
	}
	if c.exited.Killed() {
		l.kill(c)
	} else if c.killedAt.IsZero() {
		l.conclude(c, &wire.Report{Exited: c.exited})
	}
}

// killPatience bounds the wait for a command's processes to be gone.
const killPatience = 3 * time.Second

// finishOff kills what is left of a dying command, and reports whether it is done with.
func (l *loop) finishOff(c *command) bool {
	if left := c.signalAll(unix.SIGKILL); c.exited == nil || left && time.Since(c.killedAt) < killPatience {
		return false
	}
	if l.logCut(c.cut); c.line != nil {
		l.conclude(c, &wire.Report{Exited: c.exited})
	}
	return true
}

// conclude lets go of a command, and makes its last report.
func (l *loop) conclude(c *command, report *wire.Report) {
	if t := c.terminal; t != nil {
		if !c.leads {
			// Giving up a terminal hangs up its foreground, so PID 1 takes that first.
			_ = unix.IoctlSetPointerInt(int(t.slave.Fd()), unix.TIOCSPGRP, unix.Getpgrp())
			_ = unix.IoctlSetInt(int(t.slave.Fd()), unix.TIOCNOTTY, 0)
		}
		wire.CloseAll(t.master, t.slave)
	}
	if !c.leads {
		l.resident.borrower = nil
	}
	if c.Terminal != nil {
		wire.CloseAll(c.Terminal.Outer)
	}
	_ = c.line.Send(report)
	c.line.Close()
}
