package pool

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/hosted"
)

// A Command is a program to start in a sandbox.
type Command struct {
	// Args is the program, which is looked up inside, and its arguments.
	Args []string
	// Env adds to the sandbox's variables, each NAME=VALUE. A later one wins. The log has only the names.
	Env []string
	// Dir is the folder to start in. If it is empty, that is the sandbox's own.
	Dir string
	// Root shows the sandbox's one identity as uid 0, with HOME=/root. It gives no capability. It needs [Config.Hosted].
	Root bool
	// Stdin gives the program a pipe to read. If it is false, the input is empty.
	Stdin bool
	// Terminal, if set, gives it a terminal of that size in place of all three pipes.
	Terminal *Size
	// Unbounded lifts the policy's limits on time and output, for a program of the server's own that stays.
	Unbounded bool
}

// A Size is a terminal's.
type Size struct{ Columns, Rows uint16 }

// A Process is a command that has started. It is in the audit log.
type Process struct {
	// Pid is as seen inside.
	Pid int
	// Stdin is nil unless the command asked for it or for a terminal. Closing a terminal's does nothing.
	// A write blocks while the pipe is full, and fails once the process has ended.
	Stdin io.WriteCloser
	// Stdout and Stderr are the pipes themselves: the program blocks while they are unread, and they reach
	// io.EOF when their last writer has gone, which may be after Wait returns. The caller must close both.
	// Close ends a Read that is blocked. A terminal's output is Stdout, and Stderr is then nil.
	Stdout, Stderr io.ReadCloser

	hosted *hosted.Process
}

// Start returns once the program runs. It is killed, with its descendants, when ctx is done.
// A program that cannot be executed is a [*nsjail.ExecError], and a Dir that cannot be entered wraps [ErrInvalid].
func (s *Sandbox) Start(ctx context.Context, command Command) (*Process, error) {
	if err := s.checkRunning(); err != nil {
		return nil, err
	} else if command.Root && !s.pool.config.Hosted {
		return nil, errorOf(ErrInvalid, "this sandbox has no root")
	}
	// A bare name would pass on the server's own variable.
	if slices.ContainsFunc(command.Env, func(variable string) bool { return !strings.Contains(variable, "=") }) {
		return nil, errorOf(ErrInvalid, "a variable has no value; write NAME=VALUE")
	}
	asked := hosted.Command{Args: command.Args, Env: command.Env, Dir: command.Dir, Root: command.Root, Stdin: command.Stdin, Unbounded: command.Unbounded}
	if size := command.Terminal; size != nil {
		asked.Terminal = &unix.Winsize{Col: size.Columns, Row: size.Rows}
	}
	p, err := s.hosted.Start(ctx, asked)
	if setup, ok := errors.AsType[*nsjail.SetupError](err); ok && setup.Step == nsjail.StepChdir || errors.As(err, new(*nsjail.PolicyError)) {
		return nil, kindError{ErrInvalid, err}
	} else if err != nil {
		return nil, err
	}
	return &Process{Pid: p.Pid, Stdin: p.Stdin, Stdout: p.Stdout, Stderr: p.Stderr, hosted: p}, nil
}

// Wait returns once the program has ended, as [nsjail.Cmd.Wait] does. It may be called more than once, or never.
// The error wraps [ErrEnded] if the sandbox ended under it.
func (p *Process) Wait() (*nsjail.Result, error) { return p.hosted.Wait() }

// Signal signals the one process. After its end it returns os.ErrProcessDone.
func (p *Process) Signal(signal syscall.Signal) error { return p.hosted.Signal(signal) }

// Resize changes the size of the process's terminal. If it has none, the error wraps [ErrInvalid].
func (p *Process) Resize(size Size) error {
	err := p.hosted.Resize(unix.Winsize{Col: size.Columns, Row: size.Rows})
	if errors.Is(err, hosted.ErrNoTerminal) {
		return kindError{ErrInvalid, err}
	}
	return err
}
