package nsjail

import (
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/imageroot"
	"github.com/jail/jail/nsjail/internal/pid1"
)

// A Cmd is a command to run in a sandbox of its own. It can be run once.
// Only Args must be set.
type Cmd struct {
	// Args is the program and its arguments. The program is looked up inside.
	Args []string
	// Policy's zero value is the safe default.
	Policy Policy

	// Stdin is empty if nil. An *os.File is consumed only as far as the program
	// reads it; any other reader is read ahead. If it is a terminal and Ctrl-C ends
	// the program, the caller's process group gets SIGINT, as with os/exec.
	Stdin io.Reader
	// A nil Stdout or Stderr is captured in the [Result]. If both are the same
	// writer or file, their order is kept and they count as one stream.
	Stdout, Stderr io.Writer

	// Warn is told of each of [Result.Warnings] as it arises. If it is nil, they are only in the result.
	Warn func(warning string)
	// HostHints adds to a failed run's denials the host files that its command
	// names but could not see. They tell what exists on the host, so leave it
	// false unless the result is for a person who may know that.
	HostHints bool
	// Foreign says that Args and Env are from someone who may not know the keys of [Policy.Secrets].
	// They are then not refused for holding a key, since that would let their author test guesses.
	Foreign bool

	// Launcher is a jail program of this version to serve as PID 1.
	// If it is empty, the running program serves, and must have called [Init].
	// A jail that make built starts sooner, since it can do without Go's runtime.
	Launcher string
	// Helper is the jailctl program of this version, which some policies need.
	// If it is empty, the one beside the launcher is used; PATH is never searched.
	Helper string

	ctx     context.Context
	session *Session
	run     *run
	started bool
	// build, if set, takes what the program writes to its image.
	build *imageroot.Build
	// amend, if set, has the last word on the plan.
	amend func(*draft) error
}

var initCalled atomic.Bool

// Init lets this program serve as its own sandboxes' PID 1. Call it first in
// main, or in TestMain. In a PID 1 it never returns; otherwise it returns at
// once. Package initialisers run before it in both, so they should be quick
// and have no outside effect.
func Init() {
	if len(os.Args) > 0 && os.Args[0] == pid1.Name {
		pid1.Main()
	}
	initCalled.Store(true)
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
	if err := c.start(); errors.Is(err, ErrAlreadyStarted) {
		return nil, err
	}
	return c.Wait()
}

// Prepare builds the sandbox ahead of time, so that Start has only the program
// left to launch. It is optional. The Cmd must not change afterwards, and Start
// must follow; to give up instead, cancel the context first.
func (c *Cmd) Prepare() error {
	if c.run != nil {
		return ErrAlreadyStarted
	}
	c.run = &run{report: newReport(c)}
	if c.inSession() {
		return c.run.take(c.run.markLast, c.run.join)
	}
	return c.run.take(c.run.markLast, c.run.build)
}

// Start returns once the program is running under every layer. If it fails,
// the program never ran, nothing is left behind, and Wait gives the failure as
// a result. The error may be a [*PolicyError], a [*SetupError] or an [*ExecError].
func (c *Cmd) Start() error {
	err := c.start()
	if err == nil {
		go c.run.supervise()
	}
	return err
}

func (c *Cmd) start() error {
	if c.started {
		return ErrAlreadyStarted
	}
	c.started = true
	if c.run == nil {
		_ = c.Prepare() // the run keeps the error
	}
	if c.run.err != nil {
		return c.run.err
	}
	return c.run.take(c.run.start)
}

// Wait returns the result once every process in the sandbox is dead.
//
// A program that fails or meets a limit is no error: see [Result.Status]. The
// error is non-nil when the sandbox itself failed or the context ended the run,
// and there is a result then too.
func (c *Cmd) Wait() (*Result, error) {
	if !c.started {
		return nil, ErrNotStarted
	}
	c.run.supervise()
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
	if !c.run.running.Load() {
		return os.ErrProcessDone
	}
	c.run.streams.Signal(number)
	return nil
}

func (c *Cmd) inSession() bool { return c.session != nil || c.Policy.Session != "" }

func (c *Cmd) programs() helper.Programs {
	return helper.Programs{Launcher: c.Launcher, Helper: c.Helper, Secrets: c.Policy.Secrets}
}

// launcher is the program that serves as PID 1.
func (c *Cmd) launcher() (string, error) {
	switch {
	case c.Launcher != "":
		return c.Launcher, nil
	case initCalled.Load():
		return helper.Self, nil
	}
	return "", errors.New("nothing can serve as the sandbox's PID 1: call nsjail.Init() first in main, or set Cmd.Launcher to a jail program")
}
