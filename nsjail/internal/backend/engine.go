package backend

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/option"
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
