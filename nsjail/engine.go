package nsjail

import (
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

const exitTrap = exitSignal + int(unix.SIGABRT)

// An engine is a room that starts jailctl in the program's place, and answers
// as if the program ran there itself. So the spec goes on describing the program.
type engine struct {
	room
	level string
	job   wire.EngineJob
	// hostTasks is the limit on the engine's own processes and threads.
	hostTasks int
	// adapt, if set, changes how the engine is started.
	adapt func(*wire.Spawn)
	// serve, if set, answers the engine's first report.
	serve func(first wire.EngineReport)

	run      *run
	conn     wire.EngineConn
	last     wire.EngineReport
	listened chan struct{}
	failure  error
	// outOfMemory says that we killed the engine at the memory limit.
	outOfMemory atomic.Bool
}

func (e *engine) join(r *run, inner room) room {
	e.run, e.room = r, inner
	r.result.Layers.Isolation = e.level
	if e.job.Pids = r.limits.Pids; e.job.Pids > 0 {
		r.limits.Pids = min(e.hostTasks, maxPids)
		if r.spawn.MaxTasks > 0 {
			r.spawn.MaxTasks = r.limits.Pids
		}
	}
	r.atEnd(e.conclude)
	return e
}

func (e *engine) send(request *wire.Request) error {
	if request.Spawn == nil {
		return e.room.send(request)
	}
	ours, theirs, err := wire.Pair("the engine", wire.Blocking)
	if err != nil {
		return err
	}
	defer theirs.Close()
	e.conn = wire.EngineConn{ReadWriteCloser: ours.File}
	e.run.atClose(func() { ours.Close() })

	spawn := *request.Spawn
	e.job.Args, e.job.Env, e.job.Dir, e.job.OpenFiles = spawn.Args, spawn.Env, spawn.Dir, spawn.OpenFiles
	// The program's environment could steer the engine's runtime or loader.
	spawn.Args, spawn.Env = append([]string{wire.EngineProgram}, helperArgs(e.level)...), nil
	spawn.Control = theirs
	if e.adapt != nil {
		e.adapt(&spawn)
	}
	return e.room.send(&wire.Request{Spawn: &spawn})
}

func (e *engine) receive() (*wire.Report, error) {
	report, err := e.room.receive()
	if failure, ok := errors.AsType[*wire.Failure](err); ok && failure.Step == wire.StepExec {
		return nil, fmt.Errorf("--isolation %s: start jailctl inside the sandbox: %s; it must be executable and, with --image, static (make install)", e.level, failure.Text)
	}
	switch {
	case err != nil:
	case report.Started != nil:
		if err = e.awaitStart(); err != nil {
			wire.CloseAll(report.Started.Listener, report.Started.Master)
		}
	case report.Exited != nil:
		<-e.listened
		e.translate(report.Exited)
	}
	return report, err
}

// awaitStart returns once the program runs. An engine that ends first may have
// met a limit, which is judged with the ending.
func (e *engine) awaitStart() error {
	_ = e.conn.SendJob(&e.job) // an engine that has gone reports nothing
	first, _ := e.conn.Receive()
	if first.Failure != nil && first.Failure.Step != "" {
		return engineError(first.Failure)
	}
	e.last, e.listened = first, make(chan struct{})
	go func() {
		defer close(e.listened)
		if first.Started && e.serve != nil {
			e.serve(first)
		}
		if report, err := e.conn.Receive(); err == nil {
			e.last = report
		}
	}()
	return nil
}

// engineError makes an error of an engine's failure. The engine is not trusted
// to name a step for which diagnose would advise weakening the sandbox.
func engineError(failure *wire.Failure) error {
	switch {
	case failure.Errno != 0 && (failure.Step == wire.StepExec || failure.Step == wire.StepChdir):
		return failure
	case failure.Step == wire.StepExec:
		return execError{errors.New(failure.Text)}
	}
	return errors.New(failure.Text)
}

// translate turns the engine's ending into the program's.
func (e *engine) translate(exited *wire.Exited) {
	exited.Stragglers = 0 // they are the engine's
	switch status := e.last.Status; {
	case e.last.Ended && (status.Exited() || status.Signaled()):
		exited.Status = status
		return
	case e.last.Failure != nil:
		e.failure = engineError(e.last.Failure)
	case exited.Status.Signaled():
		return
	default:
		e.failure = fmt.Errorf("--isolation %s: jailctl exited with status %d and no report; it must be version %s, and have enough --memory",
			e.level, exited.Status.ExitStatus(), Version)
	}
	// An engine fails when a limit kills a part of it, and then the limit is the cause.
	exited.Status = unix.WaitStatus(unix.SIGKILL)
}

func (e *engine) conclude() {
	result := &e.run.result
	switch {
	case e.outOfMemory.Load() && result.Status == StatusSignaled:
		result.Status = StatusMemory
		result.hit(limitMemory)
	case e.failure != nil && result.Status == StatusSignaled:
		result.Signal, e.run.err = "", e.failure
		result.fail(e.failure)
	case e.last.Trap != "" && result.Status == StatusExited:
		result.Status, result.ExitCode, result.Trap = StatusTrap, exitTrap, e.last.Trap
	}
	if e.last.PidsHit {
		result.hit(limitPids)
	}
}
