package hosted

import (
	"context"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/internal/hook"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
)

// Record logs, as a command, work that a process which is already running will do. If it
// fails, the work must not be done. Otherwise end must follow, with how the work ended.
func (s *Session) Record(args ...string) (end func(*nsjail.Result), err error) {
	work := make(recorded, 1)
	cmd := s.Command(hook.With(context.Background(), &hook.Command{Edit: func(d *hook.Draft) error {
		d.Starter = work
		return nil
	}}), args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.Foreign = io.Discard, io.Discard, true
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return func(result *nsjail.Result) {
		work <- exitOf(result)
		_, _ = cmd.Wait() // a log that fails now refuses the next command
	}, nil
}

// exitOf is what sandbox.Judge turns back into a result's status and exit code.
func exitOf(result *nsjail.Result) *sandbox.Exit {
	exit := &sandbox.Exit{At: time.Now(), Reason: sandbox.Status(result.Status), Truncated: result.Status == nsjail.StatusOutput}
	exit.Status, exit.TimedOut = unix.WaitStatus(result.ExitCode<<8), result.Status == nsjail.StatusTimeout
	if result.Signal != "" {
		exit.Status, exit.OutOfMemory = unix.WaitStatus(result.ExitCode-sandbox.ExitSignal), result.Status == nsjail.StatusMemory
	}
	return exit
}

// recorded work stands in for a process, and ends when it is sent an exit.
type recorded chan *sandbox.Exit

func (r recorded) Start(*plan.Process, sandbox.Streams, *sandbox.Recorder) (sandbox.Process, error) {
	return r, nil
}
func (recorded) Started(context.Context) (sandbox.Started, error) { return sandbox.Started{}, nil }
func (recorded) Signal(unix.Signal, wire.Target)                  {}
func (recorded) Stop(sandbox.Status)                              {}
func (r recorded) Wait(func()) *sandbox.Exit                      { return <-r }
