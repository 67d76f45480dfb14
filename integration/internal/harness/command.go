package harness

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/jail/jail/integration/internal/stage"
)

// A Cmd is a command not yet started. Dir, Env, ExtraFiles and the streams may be changed.
// Unless set, stdin is /dev/null, and stdout and stderr are captured through pipes.
type Cmd struct {
	*exec.Cmd

	caller *Caller
	label  string
	shown  bool // a failure has printed the output already
	// patience, if longer, replaces [Patience].
	patience time.Duration
}

// Command prepares any program to run as the caller, in a session of its own.
func (c *Caller) Command(program string, args ...string) *Cmd {
	cmd := exec.Command(stage.LookPath("prlimit"), slices.Concat(c.markArgs(), []string{program}, args)...)
	cmd.Dir = c.Dir
	cmd.Env = slices.Clone(c.env)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.WaitDelay = Patience()
	if c.UID != os.Getuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(c.UID), Gid: uint32(c.GID)}
	}
	return &Cmd{Cmd: cmd, caller: c, label: clip(fmt.Sprintf("%s %q", program, args))}
}

// Jail prepares a jail command.
func (c *Caller) Jail(args ...string) *Cmd {
	return c.Command(Binary(c.t, "jail"), args...)
}

// Ctl prepares a jailctl command.
func (c *Caller) Ctl(args ...string) *Cmd {
	return c.Command(Binary(c.t, "jailctl"), args...)
}

// Bash prepares a command line, which finds the binaries in $J and $JCTL, and args in $1 and on.
// Only its last status is seen, so lines that must each succeed belong in [Caller.Shell].
// So many scripts use jq that none has to declare it with [Need].
func (c *Caller) Bash(script string, args ...string) *Cmd {
	c.t.Helper()
	if strings.Contains(script, "jq ") {
		Need(c.t, "jq")
	}
	cmd := c.Command("bash", append([]string{"--norc", "-c", script, "bash"}, args...)...)
	cmd.label = script
	return cmd
}

// Pipe returns a pipe that belongs to the caller, as one made by their shell would: only its
// owner can reopen it through /dev/fd. Both ends are closed when the test ends, if not before.
func (c *Caller) Pipe() (r, w *os.File) {
	c.t.Helper()
	r, w, err := os.Pipe()
	c.Check(err)
	c.t.Cleanup(func() {
		r.Close()
		w.Close()
	})
	c.Check(r.Chown(c.UID, c.GID))
	return r, w
}

// Input gives the command text as its standard input.
func (cmd *Cmd) Input(text string) *Cmd {
	r, w := cmd.caller.Pipe()
	go func() {
		defer w.Close()
		_, _ = w.WriteString(text) // a command need not read it all
	}()
	cmd.Stdin = r
	return cmd
}

// Within gives a command that boots many guests longer than [Patience] to end.
func (cmd *Cmd) Within(patience time.Duration) *Cmd {
	cmd.patience = patience
	return cmd
}

// Run runs the command to its end. A status other than 0 does not fail the test; a hang does.
func (cmd *Cmd) Run() Output {
	cmd.caller.t.Helper()
	return cmd.Start().Wait()
}

// A Background is a started command. It is killed when the test ends, if it still runs.
type Background struct {
	Pid int

	cmd            *Cmd
	stdout, stderr buffer
	exited         chan struct{}
	drained        chan struct{} // closed after exited, once nothing holds the pipes open
}

// Start starts the command in the background.
func (cmd *Cmd) Start() *Background {
	c := cmd.caller
	c.t.Helper()
	b := &Background{cmd: cmd, exited: make(chan struct{}), drained: make(chan struct{})}
	var copying sync.WaitGroup
	for stream, into := range map[*io.Writer]*buffer{&cmd.Stdout: &b.stdout, &cmd.Stderr: &b.stderr} {
		if *stream == nil {
			r, w := c.Pipe()
			defer w.Close()
			*stream = w
			copying.Go(func() {
				defer r.Close()
				_, _ = io.Copy(into, io.LimitReader(r, maxCaptured))
			})
		}
	}
	c.Check(cmd.Cmd.Start())
	b.Pid = cmd.Process.Pid
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome
		close(b.exited)
		copying.Wait()
		close(b.drained)
	}()
	c.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-b.exited
	})
	return b
}

// Signal sends sig to the command's own process.
func (b *Background) Signal(sig syscall.Signal) {
	b.cmd.caller.t.Helper()
	b.cmd.caller.Check(b.cmd.Process.Signal(sig))
}

// Await waits until text has appeared on stdout or stderr, and returns the output so far.
func (b *Background) Await(text string) Output {
	b.cmd.caller.t.Helper()
	seen := func() bool {
		return strings.Contains(b.stdout.String(), text) || strings.Contains(b.stderr.String(), text)
	}
	if poll(func() bool { return seen() || closed(b.drained) }); !seen() {
		b.cmd.caller.t.Fatalf("%q never appeared\n%v", text, b.output())
	}
	return b.output()
}

// Wait waits until the command has exited and nothing holds its stdout or stderr open.
func (b *Background) Wait() Output {
	c := b.cmd.caller
	c.t.Helper()
	patience := max(Patience(), b.cmd.patience)
	select {
	case <-b.drained:
	case <-time.After(patience):
		c.t.Fatalf("no end after %v\n%v\nstill running: %v", patience, b.output(), c.killProcesses())
	}
	return b.output()
}

func (b *Background) output() Output {
	o := Output{Stdout: b.stdout.String(), Stderr: b.stderr.String(), Code: -1, cmd: b.cmd}
	if closed(b.exited) {
		status := b.cmd.ProcessState.Sys().(syscall.WaitStatus)
		o.Code = status.ExitStatus()
		if status.Signaled() {
			o.Code = 128 + int(status.Signal())
		}
	}
	return o
}

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// maxCaptured bounds a flood that the product fails to stop: past it, the pipe is closed.
const maxCaptured = 256 << 20

// A buffer can be read while it is written.
type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}
