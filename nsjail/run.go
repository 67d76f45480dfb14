package nsjail

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/audit"
	"github.com/jail/jail/nsjail/internal/control"
	"github.com/jail/jail/nsjail/internal/identity"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/stdio"
)

// A run is one Cmd's process, from Start to its result.
type run struct {
	*report
	// starter is own's sandbox or, for a command in a session, the session.
	starter sandbox.Starter
	own     ownSandbox
	client  *control.Client
	program *plan.Process
	view    *mounts.View
	// warnings are due once the sandbox is built. Any sooner, they would bury the reason for a refusal.
	warnings []string

	streams *stdio.Streams
	process sandbox.Process
	began   time.Time
	// running is true from the program's start until its end.
	running atomic.Bool
	// unsupervised is true from then until a goroutine has taken the run on.
	unsupervised atomic.Bool
}

// take takes steps towards the program's first instruction, and concludes the run if one fails.
func (r *run) take(steps ...func() error) error {
	if err := r.try(steps); err != nil {
		return r.abandon(err)
	}
	return nil
}

// build makes a sandbox for this command alone.
func (r *run) build() error {
	if err := r.own.create(r.report, false); err != nil {
		return err
	}
	r.starter, r.program, r.view = r.own.Sandbox, &r.own.plan.Process, r.own.view
	if err := r.openStreams(r.own.plan.Identity); err != nil {
		return err
	}
	// If no attachment needs the built sandbox, PID 1 can go straight on to the program.
	if r.cmd.started && len(attached[sandbox.Attacher](&r.own)) == 0 {
		if err := r.spawn(); err != nil {
			return err
		}
	}
	err := r.own.await(r.report)
	r.warnings = r.own.warnings
	return err
}

func (r *run) openStreams(id identity.Identity) (err error) {
	c := r.cmd
	r.streams, err = stdio.Open(stdio.Config{Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr, Identity: id, Limits: r.program.Limits, InSession: c.inSession()})
	return err
}

func (r *run) spawn() (err error) {
	r.process, err = r.starter.Start(r.program, r.streams.Child, r.recorder)
	r.streams.HandedOver()
	if r.log != nil { // PID 1 is busy now, and another goroutine would only take its processor
		audit.Warm(Result{})
	}
	return err
}

func (r *run) start() error {
	r.recorder.Warn(r.warnings...)
	r.began = time.Now()
	if r.process == nil {
		if err := r.spawn(); err != nil {
			return err
		}
	}
	started, err := r.process.Started(r.ctx)
	if err != nil {
		return err
	}
	r.began = r.began.Add(started.Boot)
	r.noteStart(started, r.program.Limits)
	r.streams.Start(r.process, started.Master)
	r.running.Store(true)
	r.unsupervised.Store(true)
	return nil
}

// supervise follows a running program to its result, unless another goroutine does.
// A caller that waits at once thus does the work itself, and no thread is woken for it.
func (r *run) supervise() {
	if !r.unsupervised.Swap(false) {
		return
	}
	// PID 1 keeps the time limit too, in case this process is stopped.
	inTime, cancel := r.ctx, func() {}
	if timeout := r.program.Limits.Timeout; timeout > 0 {
		inTime, cancel = context.WithDeadline(r.ctx, r.began.Add(timeout))
	}
	defer cancel()
	stopWatching := context.AfterFunc(inTime, func() {
		if r.ctx.Err() != nil {
			r.process.Stop(sandbox.Cancelled)
		} else {
			r.process.Stop(sandbox.Timeout)
		}
	})
	exit := r.process.Wait(r.streams.ProgramStopped)
	r.running.Store(false)
	stopWatching()

	r.noteOutput(r.streams.Finish(inTime, exit))
	r.noteExit(exit, r.began)
	r.own.finish(exit)
	r.end(sandbox.Judge(exit, r.program.Limits, r.recorder.Record()))
	// The raw terminal sent the caller's job no SIGINT. This comes last, since it may end the caller.
	if r.streams.Interrupted() && r.result.Signal == "SIGINT" {
		_ = unix.Kill(0, unix.SIGINT)
	}
	close(r.done)
}

func (r *run) end(verdict sandbox.Verdict) {
	if verdict.ExitCode != 0 {
		r.explain(verdict)
	}
	r.conclude(verdict)
	r.own.close()
	if r.client != nil {
		r.client.Close()
	}
}
