package pool

import (
	"context"
	"io"
	"syscall"

	"github.com/jail/jail/nsjail"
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
}

// Start returns once the program runs. It is killed, with its descendants, when ctx is done.
// A program that cannot be executed is a [*nsjail.ExecError], and a Dir that cannot be entered wraps [ErrInvalid].
func (s *Sandbox) Start(ctx context.Context, command Command) (*Process, error) {
	return nil, errUnbuilt
}

// Wait returns once the program has ended, as [nsjail.Cmd.Wait] does. It may be called more than once, or never.
// The error wraps [ErrEnded] if the sandbox ended under it.
func (p *Process) Wait() (*nsjail.Result, error) { return nil, errUnbuilt }

// Signal signals the one process. After its end it returns os.ErrProcessDone.
func (p *Process) Signal(signal syscall.Signal) error { return errUnbuilt }

// Resize changes the size of the process's terminal. If it has none, the error wraps [ErrInvalid].
func (p *Process) Resize(size Size) error { return errUnbuilt }
