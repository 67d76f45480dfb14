package hosted

import (
	"context"
	"errors"
	"io"
	"os"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/internal/backend"
	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/hook"
	"github.com/jail/jail/nsjail/internal/limits"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/stdio"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A Command is a program whose streams its caller reads and writes itself. Args, Env and Dir are as in package nsjail.
type Command struct {
	Args, Env []string
	Dir       string
	// Root has the program take itself for root. It gains no right.
	Root bool
	// Stdin asks for a pipe, and Terminal for a terminal in place of all three streams.
	Stdin    bool
	Terminal *unix.Winsize
	// Unbounded lifts the session's limits on each command's time and output.
	Unbounded bool
	// Job, if set, runs in place of Args, which are then only for the log.
	Job *Job
}

// A Job is one of jailctl's internal jobs, run inside. It has no stderr, and of the variables only HOME.
type Job struct {
	// Program is from [SealHelper].
	Program *os.File
	Name    string
}

// SealHelper returns a copy of jailctl. One copy may be shared by all of this process's sessions, and none is charged for that one.
func SealHelper(name string, shared bool) (*os.File, error) {
	program, err := helper.Programs{Helper: name}.Sealed("a file call")
	if err != nil {
		return nil, err
	}
	// A process that cannot read its own file is not dumpable; see prctl(2). So no program in a
	// sandbox can trace a job, or reach through its /proc folder this file, which that program may own.
	if err := program.Chmod(0o111); err != nil {
		program.Close()
		return nil, err
	}
	if shared {
		limits.ShareMemfd(program)
	}
	return program, nil
}

// A Process is a command that has started.
type Process struct {
	// Pid is as seen inside.
	Pid int
	// Each stream is nil if the command has none. The caller must close the outputs.
	Stdin          io.WriteCloser
	Stdout, Stderr io.ReadCloser

	cmd     *nsjail.Cmd
	command *backend.Command
	// master is the terminal's, if there is one.
	master         *os.File
	overCap, ended atomic.Bool
}

// Start returns once the program runs. It is killed when ctx is done.
func (s *Session) Start(ctx context.Context, command Command) (*Process, error) {
	l := &launch{session: s, Command: command, process: new(Process)}
	p := l.process
	p.cmd = s.Command(hook.With(ctx, &hook.Command{Edit: l.edit}), "")
	p.cmd.Args, p.cmd.Policy.Env, p.cmd.Policy.Dir = command.Args, command.Env, command.Dir
	p.cmd.Foreign = true
	p.cmd.Stdout, p.cmd.Stderr = io.Discard, io.Discard // the launch gives the program others
	if command.Root {
		// git refuses a repository that is not its user's, unless that is root and this names the owner.
		owner := "SUDO_UID=" + strconv.Itoa(s.plan.Setup.ID)
		p.cmd.Policy.Env = append([]string{"HOME=" + RootHome, "USER=" + Root, "LOGNAME=" + Root, owner}, command.Env...)
	}
	if err := p.cmd.Start(); err != nil {
		wire.CloseAll(l.ours[:]...)
		return nil, err
	}
	return p, nil
}

// Wait is as [nsjail.Cmd.Wait].
func (p *Process) Wait() (*nsjail.Result, error) { return p.cmd.Wait() }

// Signal signals the one process.
func (p *Process) Signal(signal unix.Signal) error {
	if p.ended.Load() {
		return os.ErrProcessDone
	}
	p.command.Signal(signal, wire.Program)
	return nil
}

// ErrNoTerminal is the error of a Resize without one.
var ErrNoTerminal = errors.New("the process has no terminal")

func (p *Process) Resize(size unix.Winsize) error {
	if p.master == nil {
		return ErrNoTerminal
	}
	raw, err := p.master.SyscallConn()
	if err != nil || raw.Control(func(fd uintptr) { err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &size) }) != nil {
		return os.ErrProcessDone
	}
	return err
}

// A launch stands between package nsjail, which logs a command and judges its end, and the session.
type launch struct {
	Command
	session *Session
	process *Process
	limits  plan.Limits
	// ours are the caller's ends of the pipes.
	ours [3]*os.File
}

func (l *launch) edit(d *hook.Draft) error {
	spawn, own := &d.Spawn, &d.Limits
	if l.Unbounded {
		spawn.Timeout, own.Timeout, own.CPUTime = 0, 0, 0
		own.OutputBytes, own.CapsAllOutput, own.Truncate = 0, false, false
	}
	if l.Job != nil {
		helper.AsJob(spawn, l.Job.Name)
	}
	l.limits, d.Starter = *own, l
	return nil
}

func (l *launch) Start(program *plan.Process, _ sandbox.Streams, recorder *sandbox.Recorder) (_ sandbox.Process, err error) {
	var streams sandbox.Streams
	var pipes [3]*os.File
	defer func() { wire.CloseAll(pipes[:]...) }()
	for fd, wanted := range []bool{l.Stdin, true, l.Job == nil} {
		if wanted && l.Terminal == nil {
			if l.ours[fd], pipes[fd], err = stdio.Pipe(l.session.plan.Identity, fd); err != nil {
				return nil, err
			}
		}
	}
	if streams.Files = pipes; l.Job != nil {
		streams.Files[2] = l.Job.Program
	} else if l.Terminal != nil {
		streams.Terminal = &wire.Terminal{Serves: [3]bool{true, true, true}, Modes: usualModes(), Size: *l.Terminal}
	}
	started, err := l.session.backend.StartAs(l.Root, program, streams, recorder)
	if err != nil {
		return nil, err
	}
	l.process.command = started.(*backend.Command)
	return launched{started, l}, nil
}

// A launched process fills in its launch's [Process] as it starts and ends.
type launched struct {
	sandbox.Process
	launch *launch
}

func (l launched) Started(ctx context.Context) (sandbox.Started, error) {
	started, err := l.Process.Started(ctx)
	if err != nil {
		return started, err
	}
	p, ours := l.launch.process, l.launch.ours
	capped := func(file *os.File) io.ReadCloser {
		return stdio.Capped(file, l.launch.limits, func() {
			p.overCap.Store(true)
			l.Stop(sandbox.OutputCap)
		})
	}
	p.Pid = p.command.Pid()
	if started.Master != nil {
		p.master, _ = descriptor.Pollable(started.Master) // a nil file fails every call
		p.Stdin, p.Stdout = keyboard{p.master}, screen{capped(p.master)}
		return started, nil
	}
	if p.Stdout = capped(ours[1]); ours[0] != nil {
		p.Stdin = ours[0]
	}
	if ours[2] != nil {
		p.Stderr = capped(ours[2])
	}
	return started, nil
}

func (l launched) Wait(func()) *sandbox.Exit {
	exit, p := l.Process.Wait(func() {}), l.launch.process
	p.ended.Store(true)
	exit.Truncated = p.overCap.Load()
	// A process that it left running may hold its input, and never read.
	wire.CloseAll(l.launch.ours[0])
	_ = p.master.SetWriteDeadline(exit.At)
	return exit
}
