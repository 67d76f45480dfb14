package nsjail

import (
	"context"
	"errors"
	"fmt"

	"github.com/jail/jail/nsjail/internal/advice"
	"github.com/jail/jail/nsjail/internal/audit"
	"github.com/jail/jail/nsjail/internal/control"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
)

// Errors for [errors.Is].
var (
	// ErrAlreadyStarted is the error of a [Cmd] that is run a second time.
	ErrAlreadyStarted = errors.New("nsjail: this Cmd was already started; make another")
	// ErrNotStarted is the error of [Cmd.Wait] before [Cmd.Start].
	ErrNotStarted = errors.New("nsjail: Wait before Start")
	// ErrSessionEnded is the error of what came too late for a session, or was cut off by its end.
	ErrSessionEnded = sandbox.ErrSessionEnded
	// ErrNoSession is the error for an ID under which no session listens.
	ErrNoSession = control.ErrNoSession
)

// A PolicyError says that a command or its policy was refused before any sandbox
// was built. Its text names the cause and the fix.
type PolicyError struct{ Err error }

func (e *PolicyError) Error() string { return e.Err.Error() }
func (e *PolicyError) Unwrap() error { return e.Err }

// A SetupError says that this host failed a step of building the sandbox. It
// wraps the [syscall.Errno], if there was one.
type SetupError struct {
	Step Step
	Err  error
}

func (e *SetupError) Error() string { return e.Err.Error() }
func (e *SetupError) Unwrap() error { return e.Err }

// A Step is a part of building a sandbox. Later releases may add values.
type Step string

// The steps.
const (
	StepNamespaces Step = "namespaces" // creating them, or gaining the capabilities to use them
	StepMounts     Step = "mounts"     // building the root
	StepLandlock   Step = "landlock"   // building or applying the ruleset
	StepSeccomp    Step = "seccomp"    // loading a filter
	StepChdir      Step = "chdir"      // entering the working folder
	StepExec       Step = "exec"       // executing the program within its limits
	StepOther      Step = "other"      // any other system call
)

// An ExecError says that the sandbox was sound, but its program could not be
// executed. If that was not found, it wraps [io/fs.ErrNotExist].
type ExecError struct {
	// Name is the command's first word.
	Name string
	Err  error
}

func (e *ExecError) Error() string { return e.Err.Error() }
func (e *ExecError) Unwrap() error { return e.Err }

// exportError gives an error from the packages beneath the type that callers can test for.
func exportError(err error, program string) error {
	if errors.As(err, new(*sandbox.ExecError)) {
		return &ExecError{Name: program, Err: err}
	}
	failure, ok := errors.AsType[*wire.Failure](err)
	if !ok || failure.Step == "" {
		return err
	}
	step := StepOther
	switch failure.Step {
	case wire.StepNamespaces, wire.StepIDMaps, wire.StepHostname, wire.StepLoopback:
		step = StepNamespaces
	case wire.StepPrivateMounts, wire.StepMount, wire.StepMountProc, wire.StepOverlay, wire.StepPivot:
		step = StepMounts
	case wire.StepLandlock, wire.StepSeccomp, wire.StepChdir, wire.StepExec:
		step = Step(failure.Step)
	}
	return &SetupError{Step: step, Err: err}
}

// Refusal is the result of a run that was refused before a Cmd could be made,
// for a caller that reports its own errors in the same form.
func Refusal(err error) *Result {
	result := newResult()
	result.fail(err)
	return &result
}

func (r *Result) fail(err error) {
	r.Status, r.ExitCode, r.Error = StatusError, sandbox.Verdict{}.Fail(err).ExitCode, err.Error()
}

// abandon concludes a run that failed before its program ran.
func (r *run) abandon(err error) error {
	r.own.finish(nil)
	if r.streams != nil {
		r.streams.Abandon()
	}
	var dir string
	if r.program != nil {
		dir = r.program.Spawn.Dir
	}
	r.end(r.refuse(err, dir))
	close(r.done)
	return r.err
}

// refuse concludes a run whose program never ran. dir is where it would have.
func (r *report) refuse(err error, dir string) sandbox.Verdict {
	if !r.logTried && r.cmd.Policy.Audit != audit.Off {
		_ = r.openLog(nil) // ignore a logging error, so that it does not hide the refusal
	}
	if r.ctx.Err() != nil {
		return sandbox.Verdict{Status: sandbox.Cancelled, ExitCode: sandbox.ExitKilled, Err: context.Cause(r.ctx)}
	}
	return sandbox.Verdict{}.Fail(advice.Diagnose(err, r.cmd.name(), dir))
}

// logFailed refuses the run only for a log that the caller named.
func (r *report) logFailed(err error) error {
	if err == nil {
		return nil
	} else if r.cmd.Policy.Audit == "" {
		r.recorder.Warn("this run is not logged: " + err.Error() + " (or pass --audit off)")
		return nil
	}
	return fmt.Errorf("--audit: %w; name a file that you can write, or pass --audit off", err)
}

func (c *Cmd) name() string {
	if len(c.Args) == 0 {
		return ""
	}
	return c.Args[0]
}
