package relay

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/transport"
	"github.com/jail/jail/nsjail/internal/wire"
)

const (
	// lastOutputTime is what a killed command has for its output to be taken.
	lastOutputTime = time.Second
	// deliveryTime is what a sole program's last bytes have to reach the gateway.
	deliveryTime = 2 * time.Second
	// maxRefusals bounds the refused calls that are passed on for one command.
	maxRefusals = 10_000
)

// killTicks is how long a guest has to end a command. It is counted in ticks, since a
// clock would run on while the sandbox is paused.
var killTicks = int(10 * time.Second / wire.Tick)

// A command is a program in the guest.
type command struct {
	guest   *Guest
	request transport.Command
	streams *streams
	control *transport.Stream
	// signals wait here, so that no caller waits for the guest.
	signals chan wire.Signal
	// killed is closed once it has been told to die, ended once the guest has said that it did, and done after its output.
	killed, ended, done chan struct{}
	killOnce            sync.Once
	timedOut            atomic.Bool
	diskFull            atomic.Bool
}

// launch sends the command to the guest. It takes over spawn's streams, and terminal, which is the host's side of spawn's.
func (g *Guest) launch(spawn wire.Spawn, request transport.Command, terminal *hostTerminal) (c *command, err error) {
	c = &command{guest: g, request: request, signals: make(chan wire.Signal, 64)}
	c.killed, c.ended, c.done = make(chan struct{}), make(chan struct{}), make(chan struct{})
	c.streams = newStreams(spawn, terminal)
	c.request.Streams = c.streams.kinds
	if terminal != nil {
		c.request.Terminal = &terminal.Terminal
	}
	c.request.Spawn = wire.Spawn{
		Args: spawn.Args, Env: spawn.Env, Dir: spawn.Dir, OpenFiles: spawn.OpenFiles, Filter: spawn.Filter, FilterPrefix: spawn.FilterPrefix, Guard: spawn.Guard,
	}
	go c.watch(spawn.Timeout)
	g.opening.Lock()
	defer g.opening.Unlock()
	if c.control, err = transport.Open(g.link, &transport.Request{Command: &c.request}); err == nil {
		err = c.streams.open(g.link)
	}
	if err != nil {
		close(c.done)
		c.streams.close()
		return nil, g.lost()
	}
	go c.sendSignals()
	return c, nil
}

// signal drops a signal that the guest is too slow for, unless it is the last.
func (c *command) signal(signal wire.Signal) {
	if signal.Number == unix.SIGKILL && signal.Target == wire.Everyone {
		c.kill()
		return
	}
	select {
	case c.signals <- signal:
	default:
	}
}

func (c *command) kill() { c.killOnce.Do(func() { close(c.killed) }) }

func (c *command) sendSignals() {
	for {
		select {
		case signal := <-c.signals:
			_ = wire.Write(c.control, &signal) // follow sees a guest that has gone
		case <-c.killed:
			_ = wire.Write(c.control, &wire.Signal{Number: unix.SIGKILL, Target: wire.Everyone})
			return
		case <-c.ended:
			return
		}
	}
}

// watch does for a command what PID 1 does for a native one: it backs up the supervisor's clock, and
// looks whether the scratch space is full. It also ends a guest that does not carry out a kill.
func (c *command) watch(timeout time.Duration) {
	ticker := time.NewTicker(wire.Tick)
	defer ticker.Stop()
	for began, dying := time.Now(), 0; dying < killTicks; {
		select {
		case <-c.done:
			return
		case <-ticker.C:
		}
		c.checkDisk()
		if timeout > 0 && time.Since(began) > timeout && !isClosed(c.killed) {
			c.timedOut.Store(true)
			c.kill()
		}
		if isClosed(c.killed) && !isClosed(c.ended) {
			dying++
		}
	}
	_ = c.guest.end(errDeaf)
}

func (c *command) checkDisk() {
	var stat unix.Statfs_t
	if !c.request.Sole && unix.Statfs(wire.EngineScratch, &stat) == nil && stat.Blocks > 0 && (stat.Bavail == 0 || stat.Ffree == 0) {
		c.diskFull.Store(true)
	}
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

// follow passes on the guest's reports, and returns the last once the program's output has been written.
// Each is made anew, so that it has only the fields which a guest may set.
func (c *command) follow(tell func(wire.EngineReport)) (last wire.EngineReport, err error) {
	defer close(c.done)
	defer c.control.Close()
	last, err = c.awaitEnd(tell)
	close(c.ended)
	if err != nil {
		return last, err
	}
	status := last.Status
	if !c.awaitOutput() { // natively the program would still have been writing when it was killed
		last.Status = unix.WaitStatus(unix.SIGKILL)
	}
	// The guest takes no signal for a program that has ended, but what that left running must die too.
	if exited := (wire.Exited{Status: status}); isClosed(c.killed) && !exited.Killed() && !c.request.Sole {
		go c.guest.kill(c.request.Mark) //nolint:errcheck // a guest that has gone ends the session
	}
	c.checkDisk()
	last.TimedOut, last.DiskFull = c.timedOut.Load(), c.diskFull.Load()
	return last, nil
}

func (c *command) awaitEnd(tell func(wire.EngineReport)) (last wire.EngineReport, err error) {
	first, err := c.guest.receive(c.control)
	if err != nil || !first.Started {
		c.streams.close()
		if first.Failure != nil {
			return last, first.Failure
		}
		return last, cmp.Or(err, c.guest.lost())
	}
	began := time.Now()
	c.streams.start()
	tell(wire.EngineReport{Started: true, PID: first.PID})
	for refusals := 0; ; {
		switch report, err := c.guest.receive(c.control); {
		case err != nil:
			return last, err
		case report.Ended && (report.Status.Exited() || report.Status.Signaled()):
			c.guest.noteCut(report.Cut)
			return wire.EngineReport{
				Ended: true, Status: report.Status, Lasted: time.Since(began), PidsHit: report.PidsHit,
				PeakBytes: max(report.PeakBytes, 0), MemoryKills: min(max(report.MemoryKills, 0), 1<<22),
			}, nil
		case report.Stopped:
			tell(wire.EngineReport{Stopped: true})
		case report.Refused == "":
			return last, c.guest.lost()
		case refusals < maxRefusals:
			refusals++
			tell(wire.EngineReport{Refused: report.Refused})
		}
	}
}

// awaitOutput waits for the bytes that the program wrote, and reports whether they came. That is for as
// long as their reader takes, as the program itself would have waited, and so until the command is killed.
func (c *command) awaitOutput() (whole bool) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	written := make(chan bool, 1)
	go func() {
		var report transport.Report
		if wire.Read(c.control, wire.MaxEngineReport, &report) != nil || report.Totals == nil {
			written <- false
			return
		}
		c.streams.await(report.Totals, ctx.Done())
		delivering, stop := context.WithTimeout(ctx, deliveryTime)
		defer stop()
		c.guest.delivered.await(report.Totals.Connections, delivering.Done())
		written <- true
	}()
	select {
	case whole = <-written:
	case <-c.killed:
		select {
		case whole = <-written:
		case <-time.After(lastOutputTime):
		}
	}
	return whole
}
