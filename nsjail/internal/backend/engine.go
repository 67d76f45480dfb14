package backend

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/option"
	"github.com/jail/jail/rootfs/workspace"
	"github.com/jail/jail/seccomp"
)

// An engine is a level above native. It builds the same sandbox, and starts in
// it a job of jailctl's, which runs the program. The plan goes on describing the program.
type engine struct{ Config }

func chooseEngine(config Config) (Backend, error) {
	if config.VMM != "" && config.Level != "microvm" {
		return nil, errors.New("--vmm is for --isolation microvm; add that, or drop it")
	}
	switch config.Level {
	case "microvm":
		return withGuest{&microVM{engine: engine{config}}}, nil
	case "gvisor":
		return withGuest{gVisor{engine{config}}}, nil
	case "wasm":
		return wasm{engine{config}}, nil
	}
	return nil, fmt.Errorf("--isolation %q: there is no such level; the levels are native, gvisor, microvm and wasm", config.Level)
}

func (engine) Features() option.Features {
	return option.Basics | option.Mounts | option.Scan | option.Engines
}

func (e engine) Refuse(flag string) error {
	return errors.New("--isolation " + e.Level + " cannot honour " + flag + "; drop it, or use --isolation native")
}

// amend shows jailctl in the sandbox. tasks bounds its own processes and threads.
func (e engine) amend(b *plan.Builder, editor *mounts.Editor, tasks int) error {
	flag := "--isolation " + e.Level
	if editor.HasOwn(wire.EngineDir) {
		return errors.New(flag + " keeps " + wire.EngineDir + " for itself; give the share another place with SRC:DST")
	}
	jailctl, err := e.Programs.Find(flag)
	if err != nil {
		return err
	}
	if err := editor.AddProgram(jailctl, wire.EngineProgram); err != nil {
		return err
	}
	editor.AddScratch(wire.EngineScratch)
	b.Engine = &plan.Engine{Tasks: tasks}
	return nil
}

// An engineSandbox starts the engine in the program's place, and answers as if the program ran there itself.
type engineSandbox struct {
	*nativeSandbox
	// adapt, if set, changes how the engine is started, and serve answers its first report.
	adapt func(*wire.Spawn, *wire.EngineJob)
	serve func(conn wire.EngineConn, first wire.EngineReport)
	conn  *wire.Conn
	// running says that the engine has reported its program, or its session, started.
	running bool
	// outOfMemory says that we killed the engine at the memory limit.
	outOfMemory atomic.Bool
}

func (s *engineSandbox) Start(program *plan.Process, streams sandbox.Streams, recorder *sandbox.Recorder) (sandbox.Process, error) {
	conn, theirs, err := wire.Pair("the engine", wire.Blocking)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	s.conn = conn
	p := &engineProcess{sandbox: s, conn: wire.EngineConn{ReadWriteCloser: conn.File}, job: s.plan.Engine.Job}
	own := *program
	p.job.Args, p.job.Env, p.job.Dir = own.Spawn.Args, own.Spawn.Env, own.Spawn.Dir
	p.job.OpenFiles, p.job.Pids, p.job.MemoryBytes = own.Spawn.OpenFiles, own.Limits.Pids, own.Limits.MemoryBytes
	p.job.BuiltinProfile, p.job.Network, p.job.Resident = seccomp.IsBuiltin(own.Profile), s.plan.Setup.Network, s.plan.Resident
	p.job.Names, p.job.ListWrites = s.plan.Setup.SendNames, s.handles.CutLog != nil
	// The program's environment could steer the engine's runtime or loader.
	own.Spawn.Args, own.Spawn.Env, own.Spawn.Control = append([]string{wire.EngineProgram}, helper.Args(s.plan.Level)...), nil, theirs
	if s.adapt != nil {
		s.adapt(&own.Spawn, &p.job)
	}
	p.Process, err = s.nativeSandbox.Start(&own, streams, recorder)
	return p, err
}

func (s *engineSandbox) Close() {
	if s.conn != nil {
		s.conn.Close()
	}
	s.nativeSandbox.Close()
}

// An engineProcess is a program under an engine. The embedded Process is the engine.
type engineProcess struct {
	sandbox.Process
	sandbox *engineSandbox
	conn    wire.EngineConn
	job     wire.EngineJob
	// last gets the engine's last report.
	last chan wire.EngineReport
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
	p.last = make(chan wire.EngineReport, 1)
	go func() {
		if report.Started && p.sandbox.serve != nil {
			p.sandbox.serve(p.conn, report)
		}
		for next, err := p.conn.Receive(); err == nil; next, err = p.conn.Receive() {
			if log := p.sandbox.handles.CutLog; log != nil && len(next.Cut) > 0 {
				workspace.LogCut(log, workspace.Cut{Open: next.Cut})
			} else if !noteRefusal(p.sandbox.recorder, next) {
				report = next
				break
			}
		}
		p.last <- report
	}()
	return started, nil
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
	exit := p.Process.Wait(stopped)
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

// RunJob makes a finished plan start one of jailctl's jobs in place of its program.
// Like an engine, the job gets no environment that an image or the caller chose.
// programs.Helper must be resolved.
func RunJob(b *plan.Builder, editor *mounts.Editor, programs helper.Programs, job string, inImage bool) error {
	b.Spawn.Args, b.Spawn.Env = append([]string{wire.EngineProgram}, helper.Args(job)...), []string{"GOMAXPROCS=2"}
	readable := wire.EngineDir
	switch {
	case b.Setup.Bare:
		// Root's program runs as a user who may be unable to walk the path, so the caller made jailctl PID 1.
		b.Spawn.Args[0], readable = helper.Self, programs.Helper
	case editor.HasOwn(wire.EngineDir):
		return errors.New(wire.EngineDir + " is kept for jailctl; give the share another place with SRC:DST")
	default:
		if err := editor.AddProgram(programs.Helper, wire.EngineProgram); err != nil {
			return err
		}
	}
	if b.Setup.Landlock != nil {
		b.Setup.Landlock.Rules = append(b.Setup.Landlock.Rules, landlock.Rule{Path: readable, Access: landlock.Read})
	}
	if inImage {
		return addLibraries(b, editor, programs)
	}
	return nil
}

// addLibraries gives a jailctl that is not static the host's loader and
// libraries: an image may lack them, and its own could forge the job's answer.
func addLibraries(b *plan.Builder, editor *mounts.Editor, programs helper.Programs) error {
	answer, err := programs.Ask("list jailctl's libraries", nil, "libraries")
	if err != nil {
		return err
	}
	var libraries []string
	if err := json.Unmarshal(answer, &libraries); err != nil || len(libraries) == 0 {
		return err
	}
	places := make([]string, len(libraries))
	for i, library := range libraries {
		places[i] = wire.EngineDir + "/lib/" + path.Base(library)
		if err := editor.AddProgram(library, places[i]); err != nil {
			return err
		}
	}
	// A preloaded library answers to its soname, so the loader searches for none; see ld.so(8).
	b.Spawn.Args = slices.Insert(b.Spawn.Args, 0, places[0])
	b.Spawn.Env = append(b.Spawn.Env, "LD_PRELOAD="+strings.Join(places[1:], ":"))
	editor.AddFile("/etc/ld.so.preload", "")
	return nil
}
