package backend

import (
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/jail/jail/nsjail/internal/calls"
	"github.com/jail/jail/nsjail/internal/limits"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/seccomp"
)

// A Command is a process in a session. The session supplies its filter and keeps
// its limits, so that both outlast the caller who started it.
type Command struct {
	sandbox.Stopper
	session *Session
	mark    uint64
	pid     int
	asRoot  bool
	program *plan.Process
	// pid1 leads to the engine if the session has a guest, and inGuest is then set.
	pid1    *wire.Conn
	inGuest *guestCommand
	limiter *limits.Limiter
	poller  *limits.Poller
	// memoryKills are those at the session's limit, where there is no cgroup.
	memoryKills atomic.Int64
	// seen is the session's record of the command, which is copied to caller at its end.
	seen, caller *sandbox.Recorder
	detach       func()
}

// Start takes no filter from p, which may have come over a socket.
func (s *Session) Start(p *plan.Process, streams sandbox.Streams, recorder *sandbox.Recorder) (sandbox.Process, error) {
	return s.StartAs(false, p, streams, recorder)
}

// StartAs is like Start. With root, the program is told that its user and group are 0, which they are not.
func (s *Session) StartAs(root bool, p *plan.Process, streams sandbox.Streams, recorder *sandbox.Recorder) (sandbox.Process, error) {
	conn, theirs, err := wire.Pair("PID 1", wire.NonBlocking)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	spawn := wire.Spawn{
		Args: p.Spawn.Args, Env: p.Spawn.Env, Dir: p.Spawn.Dir, OpenFiles: p.Spawn.OpenFiles, Timeout: p.Spawn.Timeout,
		Streams: streams.Files, Terminal: streams.Terminal, Filter: s.plan.Spawn.Filter, FilterPrefix: s.plan.Spawn.FilterPrefix, Guard: s.plan.Spawn.Guard,
	}
	if p.Profile != s.plan.Profile {
		spawn.Filter, _ = seccomp.Builtin(p.Profile, s.plan.WritesToHost)
	}
	if root {
		spawn.Guard, spawn.FilterPrefix = seccomp.AsRoot(spawn.Guard, spawn.FilterPrefix)
	}
	c := &Command{session: s, asRoot: root, program: p, pid1: conn, caller: recorder}
	c.Send, c.Abort = func(signal *wire.Signal) { _ = conn.Send(&wire.Request{Signal: signal}) }, c.HangUp
	if !s.admit(c) {
		conn.Close()
		return nil, sandbox.ErrSessionEnded
	}
	if spawn.Timeout > 0 { // another process could hold the child up before it executes
		_ = conn.File.SetReadDeadline(time.Now().Add(spawn.Timeout).Add(sandbox.KillGrace))
	}
	if s.guest != nil {
		err = c.startInGuest(spawn, theirs)
	} else {
		err = c.startNatively(spawn, theirs)
	}
	if err != nil {
		c.leave()
		return nil, err
	}
	return c, nil
}

func (c *Command) startNatively(spawn wire.Spawn, socket *os.File) (err error) {
	s := c.session
	if c.limiter, err = s.limiter.ForCommand(c.program.Limits, c.mark, s.Proc()); err != nil {
		return err
	}
	err = c.limiter.Admit(&spawn)
	defer wire.CloseAll(append(spawn.CgroupJoins, spawn.CgroupDir)...)
	if err != nil {
		return err
	}
	return s.init.tell(&wire.Request{Command: &wire.Command{Spawn: spawn, Socket: socket, Mark: c.mark}})
}

func (s *Session) admit(c *Command) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.closed {
		return false
	}
	s.lastMark--
	s.started++
	c.mark, s.running[s.lastMark] = s.lastMark, c
	c.seen, c.detach = s.recorder.ForCommand()
	s.users.Add(1)
	return true
}

func (c *Command) Started(ctx context.Context) (sandbox.Started, error) {
	defer context.AfterFunc(ctx, c.HangUp)()
	report, err := c.receive()
	if err != nil {
		c.limiter.KillGroup()
		c.leave()
		return sandbox.Started{}, err
	}
	s := c.session
	c.pid = report.Started.PID
	_ = c.pid1.File.SetReadDeadline(time.Time{})
	if listener := report.Started.Listener; listener != nil {
		c.seen.Serve(listener, c.answer) // for as long as any process of the command lives
	}
	s.limiter.Tend()
	for _, poller := range s.pollers {
		poller.Wake()
	}
	if c.limiter.NeedsPolling() {
		c.poller = c.limiter.Poll(false, func() { c.Stop(sandbox.CPUTime) })
	} else if c.inGuest != nil && c.program.Limits.CPUTime > 0 {
		c.poller = c.pollInGuest()
	}
	started := sandbox.Started{Master: report.Started.Master, Layers: s.layers, Lacks: c.limiter.Lacks}
	started.Layers.Seccomp, started.Layers.Unconfined = c.program.Profile, s.recorder.Unconfined()
	return started, nil
}

// Pid is the program's inside, once it has started.
func (c *Command) Pid() int { return c.pid }

func (c *Command) answer(listener int) *wire.Denial {
	c.session.answering.RLock()
	defer c.session.answering.RUnlock()
	return calls.Server{Plan: c.session.plan, Process: c.program, AsRoot: c.asRoot}.Answer(listener)
}

func (c *Command) receive() (report wire.Report, err error) {
	if c.inGuest != nil {
		report, err = c.receiveFromGuest()
	} else {
		err = c.pid1.Receive(&report)
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return report, errors.New("the session did not start the command within its time limit; stop it and start another")
	case err != nil:
		return wire.Report{}, sandbox.ErrSessionEnded
	case report.Failure != nil:
		return report, report.Failure
	}
	return report, nil
}

// Wait returns when the program ends. What that leaves running stays, unless it was killed.
func (c *Command) Wait(stopped func()) *sandbox.Exit {
	defer c.leave()
	report, lost := c.receive()
	for ; lost == nil && report.Exited == nil; report, lost = c.receive() {
		stopped()
	}
	exit := c.Ended(report.Exited, lost)
	if c.poller != nil {
		c.poller.Stop()
	}
	if exit.Killed() {
		c.limiter.KillGroup()
	}
	if lost != nil {
		return exit
	}
	exit.Usage = c.limiter.Usage(&exit.Exited)
	exit.Usage.MemoryKills += c.memoryKills.Load()
	exit.Usage.PidsHit = exit.Usage.PidsHit || c.inGuest != nil && c.inGuest.pidsHit
	for _, observer := range c.session.observers {
		observer.CommandEnded(exit, c.seen)
	}
	c.caller.Merge(c.seen.Record())
	return exit
}

func (c *Command) leave() {
	s := c.session
	c.pid1.Close()
	if c.inGuest != nil {
		c.inGuest.close()
	}
	c.detach()
	s.limiter.Retire(c.limiter)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	delete(s.running, c.mark)
	s.lastBusy = time.Now()
	s.users.Done()
}

// HangUp has PID 1 kill the command, if it is still running.
func (c *Command) HangUp() { c.pid1.Close() }

// Abandon ends a command whose caller has gone, with whatever it has left running. Unlike after
// HangUp, Wait goes on listening: it kills the cgroup next, and PID 1 must first list the half-written files.
func (c *Command) Abandon() {
	if c.inGuest != nil {
		c.inGuest.abandoned.Store(true)
	}
	c.session.killMarked(c.mark)
	c.pid1.CloseWrite()
	_ = c.pid1.File.SetReadDeadline(time.Now().Add(sandbox.KillGrace))
}

func (c *Command) Drain(output *os.File) {
	go func() {
		_, _ = io.Copy(io.Discard, struct{ io.Reader }{output})
		output.Close()
	}()
}
