package backend

import (
	"bytes"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/limits"
	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// A guestCommand is what a [Command] in a guest has besides.
type guestCommand struct {
	// master is its terminal's, until it has started. We make that, since an engine may send us no descriptor.
	master *os.File
	// terminal has our copy of the caller's, which the engine must not get.
	terminal *wire.Terminal
	started  bool
	pidsHit  bool
	// cpuBefore is what the session had used when it started.
	cpuBefore time.Duration
	// abandoned says that its caller has gone.
	abandoned atomic.Bool
}

func (c *Command) startInGuest(spawn wire.Spawn, socket *os.File) (err error) {
	s, own := c.session, c.program.Limits
	c.inGuest, c.limiter = &guestCommand{cpuBefore: s.limiter.CPUTime(s.Proc())}, &limits.Limiter{Lacks: s.limiter.Lacks}
	if shared := s.plan.Limits; own.MemoryBytes != shared.MemoryBytes || own.CPUs != shared.CPUs || own.Pids != shared.Pids {
		return errors.New("--isolation " + s.plan.Level + " cannot give one command its own --memory, --cpus or --pids; give them when the session starts")
	}
	spawn.FilterPrefix = bytes.TrimSuffix(spawn.FilterPrefix, s.plan.Spawn.FilterPrefix) // that asks of the engine's calls, on the host
	order := &wire.EngineOrder{Socket: socket, Spawn: &spawn, Root: c.asRoot, Mark: c.mark}
	if spawn.Terminal != nil {
		wanted := *spawn.Terminal
		if c.inGuest.master, order.Terminal, err = descriptor.OpenTerminal(&wanted.Modes, &wanted.Size); err != nil {
			return wire.StepOther.Fail("open the program's terminal", err)
		}
		defer order.Terminal.Close()
		if wanted.Outer != nil {
			if wanted.Outer, err = descriptor.Duplicate(int(wanted.Outer.Fd())); err != nil {
				return err
			}
			c.inGuest.terminal = &wanted
		}
		spawn.Terminal = &wire.Terminal{Serves: wanted.Serves}
	}
	return s.guest.engine.conn.Tell(order)
}

// cpuTimeInGuest is all that the session has used while the command ran, since the host cannot tell a guest's processes apart.
func (c *Command) cpuTimeInGuest() time.Duration {
	return max(c.session.limiter.CPUTime(c.session.Proc())-c.inGuest.cpuBefore, 0)
}

func (c *Command) pollInGuest() *limits.Poller {
	return limits.StartPolling(limits.PollEvery, func() time.Duration {
		if c.cpuTimeInGuest() >= c.program.Limits.CPUTime {
			c.Stop(sandbox.CPUTime)
		}
		return wire.Tick
	})
}

// receiveFromGuest returns the engine's next report as PID 1 would have made it.
func (c *Command) receiveFromGuest() (wire.Report, error) {
	g := c.inGuest
	for {
		switch report, err := (wire.EngineConn{ReadWriteCloser: c.pid1.File}).Receive(); {
		case err != nil && g.started && (c.session.guest.engine.outOfMemory.Load() || c.session.MemoryKills() > 0):
			// What the host kills at the memory limit is the engine's, and takes the session with it.
			c.memoryKills.Add(1)
			return wire.Report{Exited: &wire.Exited{Status: unix.WaitStatus(unix.SIGKILL), CPUTime: c.cpuTimeInGuest()}}, nil
		case err != nil:
			return wire.Report{}, err
		case report.Failure != nil:
			if step := report.Failure.Step; step != wire.StepExec && step != wire.StepChdir {
				report.Failure.Step = "" // see engineError
			}
			return wire.Report{Failure: report.Failure}, nil
		case !g.started:
			started := &wire.Started{PID: report.PID, Master: g.master}
			g.started, g.master = true, nil
			return wire.Report{Started: started}, nil
		case noteRefusal(c.seen, report):
		case !report.Ended:
			return wire.Report{Stopped: true}, nil
		default:
			g.pidsHit = report.PidsHit
			c.memoryKills.Add(report.MemoryKills)
			return wire.Report{Exited: &wire.Exited{
				Status: report.Status, CPUTime: c.cpuTimeInGuest(), LargestBytes: report.PeakBytes,
				DiskFull: report.DiskFull, TimedOut: report.TimedOut, Lasted: report.Lasted,
			}}, nil
		}
	}
}

// close gives a caller that was killed its terminal's modes back; see [steps.RestoreOuter].
func (g *guestCommand) close() {
	wire.CloseAll(g.master)
	if g.terminal == nil {
		return
	}
	defer g.terminal.Outer.Close()
	if g.abandoned.Load() {
		s := script.New()
		steps.RestoreOuter(s, g.terminal, s.File(g.terminal.Outer))
		_ = s.Run() // none of its steps can fail
	}
}
