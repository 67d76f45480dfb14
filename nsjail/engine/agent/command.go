package agent

import (
	"math"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/transport"
	"github.com/jail/jail/nsjail/internal/calls"
	"github.com/jail/jail/nsjail/internal/identity"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A command is one program, with all that descends from it.
type command struct {
	*transport.Command
	agent   *agent
	control *transport.Stream
	streams streams
	pid     int
	// stopped and ended come from the reaper.
	stopped chan struct{}
	ended   chan wire.EngineReport
	// reporting is held from a refusal until it is told, so that it comes before the end. After that, over is set.
	reporting sync.Mutex
	over      bool
	// killed says that its processes have been, and cut what they were writing.
	killed bool
	cut    []string
}

// acceptCommand takes the streams that follow a request.
func (a *agent) acceptCommand(control *transport.Stream, request *transport.Command) (c *command, err error) {
	c = &command{Command: request, agent: a, control: control, stopped: make(chan struct{}, 1), ended: make(chan wire.EngineReport, 1)}
	for i := range c.streams.engine {
		if i == transport.TerminalIndex && c.Terminal != nil || i < len(c.Streams) && c.Streams[i] == transport.Pipe {
			if c.streams.engine[i], err = a.link.AcceptStream(); err != nil {
				return nil, err
			}
		}
	}
	return c, nil
}

func (c *command) run() {
	defer c.control.Close()
	noteLimits := c.agent.watchLimits()
	listener, err := c.spawn()
	if err != nil {
		noteLimits(new(wire.EngineReport))
		c.streams.close()
		send(c.control, wire.EngineReport{Failure: wire.Classify(err)})
		return
	}
	send(c.control, wire.EngineReport{Started: true, PID: c.pid})
	c.streams.start(c)
	if listener != nil {
		new(sandbox.Recorder).Serve(listener, c.answerCall) // for as long as any process of the command lives
	}
	last := c.follow()
	noteLimits(&last)
	if c.Sole {
		killMarked(wire.AnyMark)
	} else if exited := (wire.Exited{Status: last.Status}); c.killed || exited.Killed() {
		c.kill()
		killMarked(c.Mark)
	}
	last.Cut = slices.Concat(c.cut, c.agent.takeMemoryCuts())
	c.report(last)
	totals := c.streams.totals()
	if c.Sole {
		c.agent.listeners.drain()
		totals.Connections = c.agent.connections.Load()
	}
	_ = wire.Write(c.control, &transport.Report{Totals: totals})
	if c.Terminal != nil && c.agent.GVisor {
		c.releaseTerminal()
	}
}

func (c *command) report(report wire.EngineReport) {
	c.reporting.Lock()
	defer c.reporting.Unlock()
	c.over = report.Ended
	send(c.control, report)
}

// follow passes on signals and reports until the program has been reaped.
func (c *command) follow() wire.EngineReport {
	signals, over := make(chan wire.Signal), make(chan struct{})
	defer close(over)
	go func() {
		for signal := new(wire.Signal); wire.Read(c.control, math.MaxUint16, signal) == nil; {
			select {
			case signals <- *signal:
			case <-over:
				return
			}
		}
	}()
	for {
		select {
		case signal := <-signals:
			c.signal(signal)
		case <-c.stopped:
			if !c.killed {
				c.report(wire.EngineReport{Stopped: true})
			}
		case last := <-c.ended:
			return last
		}
	}
}

func (c *command) signal(signal wire.Signal) {
	number := signal.Number
	switch {
	case number == unix.SIGTSTP: // which Linux discards for an orphaned group
		number = unix.SIGSTOP
	case number == unix.SIGHUP && c.Terminal != nil && !c.Sole: // which a leader ignores; see becomeProgram
		number = unix.SIGKILL
	}
	switch {
	case signal.Target == wire.Everyone && number == unix.SIGKILL:
		c.kill()
		_ = unix.Kill(c.pid, unix.SIGKILL) // it may have changed its mark
	case signal.Target == wire.Everyone:
		signalMarked(c.Mark, number)
	case signal.Target == wire.Program || unix.Kill(-c.pid, number) != nil:
		_ = unix.Kill(c.pid, number)
	}
}

func (c *command) kill() {
	if !c.killed {
		c.cut = c.agent.listWrites(c.Mark, true)
	}
	c.killed = true
	_ = unix.Kill(-c.pid, unix.SIGKILL)
	signalMarked(c.Mark, unix.SIGKILL)
}

// answerCall does in the guest what the supervisor does for a native program.
func (c *command) answerCall(listener int) *wire.Denial {
	a := c.agent
	server := calls.Server{Plan: &plan.Plan{Identity: identity.Identity{UID: a.Owner, GID: a.Owner}}, Process: new(plan.Process), AsRoot: c.Root}
	if a.BuiltinProfile {
		server.Process.Profile = "default"
	}
	c.reporting.Lock()
	defer c.reporting.Unlock()
	if denial := server.Answer(listener); denial != nil && !c.over {
		send(c.control, wire.EngineReport{Refused: denial.What})
	}
	return nil
}
