package backend

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/workspace"
)

// An engineProcess is a program under an engine. The embedded Process is the engine.
type engineProcess struct {
	sandbox.Process
	sandbox *engineSandbox
	conn    wire.EngineConn
	job     wire.EngineJob
	// last gets the engine's last report.
	last chan wire.EngineReport
	// stops tells of a guest's program that has stopped. The engine cannot stop with it, since it serves the guest's other processes.
	stops chan struct{}
}

// Started does not fail for an engine that just ends, since it may have met a limit, which Wait will show.
func (p *engineProcess) Started(ctx context.Context) (sandbox.Started, error) {
	started, err := p.Process.Started(ctx)
	if failure, ok := errors.AsType[*wire.Failure](err); ok && failure.Step == wire.StepExec {
		return started, fmt.Errorf("--isolation %s: start jailctl inside the sandbox: %s; it must be executable and, with --image, static (make install)", p.sandbox.plan.Level, failure.Text)
	} else if err != nil {
		return started, err
	}
	defer context.AfterFunc(ctx, p.sandbox.init.kill)()
	_ = wire.Write(p.conn, &p.job) // an engine that has gone reports nothing
	report, _ := p.conn.Receive()
	if report.Failure != nil && report.Failure.Step != "" {
		wire.CloseAll(started.Master)
		p.sandbox.whole.stopListening()
		return started, engineError(report.Failure)
	}
	p.sandbox.running = report.Started
	p.sandbox.startPolling()
	p.last, p.stops = make(chan wire.EngineReport, 1), make(chan struct{}, 1)
	go func() {
		defer close(p.stops)
		if report.Started && p.sandbox.serve != nil {
			p.sandbox.serve(p.conn, report)
		}
		p.last <- p.follow(report)
	}()
	return started, nil
}

// follow records what the engine says while the program runs, and returns its last report, or first if there is no other.
func (p *engineProcess) follow(first wire.EngineReport) wire.EngineReport {
	for cutLog := p.sandbox.handles.CutLog; ; {
		switch report, err := p.conn.Receive(); {
		case err != nil:
			return first
		case report.Stopped:
			select {
			case p.stops <- struct{}{}:
			default:
			}
		case cutLog != nil && len(report.Cut) > 0:
			workspace.LogCut(cutLog, workspace.Cut{Open: report.Cut})
		case !noteRefusal(p.sandbox.recorder, report):
			return report
		}
	}
}

// noteRefusal reports whether a report was of a refused call. It gives no hint, which would be the guest's advice to weaken the sandbox.
func noteRefusal(recorder *sandbox.Recorder, report wire.EngineReport) bool {
	if report.Refused != "" {
		recorder.Deny(wire.Denial{Kind: "syscall", What: report.Refused})
	}
	return report.Refused != ""
}

// engineError makes an error of an engine's failure. The engine is not trusted
// to name a step for which the advice would be to weaken the sandbox.
func engineError(failure *wire.Failure) error {
	switch {
	case failure.Errno != 0 && (failure.Step == wire.StepExec || failure.Step == wire.StepChdir):
		return failure
	case failure.Step == wire.StepExec:
		return &sandbox.ExecError{Err: errors.New(failure.Text)}
	}
	return errors.New(failure.Text)
}

// Wait turns the engine's end into the program's.
func (p *engineProcess) Wait(stopped func()) *sandbox.Exit {
	var stopping sync.Mutex
	oneAtATime := func() {
		stopping.Lock()
		defer stopping.Unlock()
		stopped()
	}
	var following sync.WaitGroup
	following.Go(func() {
		for range p.stops {
			oneAtATime()
		}
	})
	exit := p.Process.Wait(oneAtATime)
	following.Wait()
	last := <-p.last
	exit.Trap, exit.OutOfMemory, exit.Usage.PidsHit = last.Trap, p.sandbox.outOfMemory.Load(), exit.Usage.PidsHit || last.PidsHit
	switch {
	case exit.Lost != nil:
	case last.Ended && (last.Status.Exited() || last.Status.Signaled()):
		exit.Status, exit.Usage.MemoryKills = last.Status, exit.Usage.MemoryKills+last.MemoryKills
	case last.Failure != nil:
		exit.EngineErr = engineError(last.Failure)
	case !exit.Status.Signaled():
		exit.EngineErr = fmt.Errorf("--isolation %s: jailctl exited with status %d and no report; it must be version %s, and have enough --memory",
			p.sandbox.plan.Level, exit.Status.ExitStatus(), wire.Version)
	}
	// An engine fails when a limit kills a part of it, and then the limit is the cause.
	if exit.EngineErr != nil {
		exit.Status = unix.WaitStatus(unix.SIGKILL)
	}
	return exit
}
