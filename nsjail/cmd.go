package nsjail

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"
)

// A Cmd is a command to run in a sandbox of its own. It can be run once.
type Cmd struct {
	// Args is the program and its arguments. The program is looked up inside.
	Args   []string
	Policy Policy

	// Stdin is empty if nil. An *os.File is consumed only as far as the program
	// reads it; any other reader is read ahead. If it is a terminal and Ctrl-C ends
	// the program, the caller's process group gets SIGINT, as with os/exec.
	Stdin io.Reader
	// A nil Stdout or Stderr is captured in the [Result]. If both are the same
	// writer or file, their order is kept and they count as one stream.
	Stdout, Stderr io.Writer

	// Warn, if set, is told of each of [Result.Warnings] as it arises.
	Warn func(warning string)

	// HostHints adds to a failed run's denials the host files that its command
	// names but could not see. They tell what exists on the host, so set it only
	// if the result is for a person who may know that.
	HostHints bool

	// Launcher is a jail program of this version to serve as PID 1. It is
	// needed only by a caller that does not call [Init].
	Launcher string
	// Helper is the jailctl program of this version, which some policies need.
	// The default is the one beside the launcher; PATH is never searched.
	Helper string

	ctx     context.Context
	session *Session
	run     *run
	started bool
	// changes, if set, is the folder that takes what the program writes to its image.
	changes string
}

// Command returns a Cmd that runs the named program under the default policy.
func Command(name string, arg ...string) *Cmd {
	return &Cmd{Args: append([]string{name}, arg...)}
}

// CommandContext is like [Command], but every process in the sandbox is killed
// when ctx is done, and the result is [StatusCancelled].
func CommandContext(ctx context.Context, name string, arg ...string) *Cmd {
	cmd := Command(name, arg...)
	cmd.ctx = ctx
	return cmd
}

// Run starts the command and waits for it. See [Cmd.Wait].
func (c *Cmd) Run() (*Result, error) {
	if err := c.launch(); errors.Is(err, errUsed) {
		return nil, err
	} else if err == nil {
		c.run.supervise()
	}
	return c.Wait()
}

var errUsed = errors.New("nsjail: this Cmd was already started; make another")

// Prepare builds the sandbox ahead of time, so that Start has only the program
// left to launch. It is optional. The Cmd must not change afterwards, and Start
// must follow; to give up instead, cancel the context first.
func (c *Cmd) Prepare() error {
	if c.run != nil {
		return errUsed
	}
	c.run = newRun(c)
	if c.inSession() {
		return c.run.take(c.run.markLast, c.run.join, c.run.awaitRoom)
	}
	return c.run.take(c.run.markLast, c.run.plan, c.run.prepare, c.run.awaitRoom)
}

// Start returns once the program is running under every layer. If it fails,
// the program never ran, nothing is left behind, and Wait gives the failure as
// a result.
func (c *Cmd) Start() error {
	err := c.launch()
	if err == nil {
		go c.run.supervise()
	}
	return err
}

func (c *Cmd) launch() error {
	if c.started {
		return errUsed
	}
	if c.started = true; c.run == nil {
		_ = c.Prepare() // the run keeps the error
	}
	if c.run.err != nil {
		return c.run.err
	}
	return c.run.take(c.run.launch)
}

// Wait returns the result once every process in the sandbox is dead.
//
// A program that fails or meets a limit is no error: see [Result.Status]. The
// error is non-nil when the sandbox itself failed or the context ended the run,
// and there is a result then too.
func (c *Cmd) Wait() (*Result, error) {
	if !c.started {
		return nil, errors.New("nsjail: Wait before Start")
	}
	<-c.run.done
	return &c.run.result, c.run.err
}

// Signal sends a signal to the started program. Those that a terminal would
// send, such as SIGINT, go to its process group. After the run has ended it
// returns [os.ErrProcessDone].
func (c *Cmd) Signal(signal os.Signal) error {
	number, ok := signal.(syscall.Signal)
	if !ok || c.run == nil {
		return errors.New("nsjail: Signal needs a started Cmd and a syscall.Signal")
	}
	return c.run.signal(number)
}

// Plan describes every namespace, mount, Landlock rule, filter and limit that
// would apply, and runs nothing. The text is for people and may change.
func (c *Cmd) Plan() (string, error) {
	spec, err := resolve(c)
	if err != nil {
		return "", err
	}
	return spec.describe()
}

// Refusal is the result of a run that was refused before a Cmd could be made,
// for a caller that reports its own errors in the same form.
func Refusal(err error) *Result {
	result := newResult()
	result.fail(err)
	return &result
}
