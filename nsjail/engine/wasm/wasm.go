// Package wasm runs a WASI preview 1 module on wazero, inside a native sandbox.
package wasm

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"github.com/tetratelabs/wazero/sys"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
	"github.com/jail/jail/seccomp"
)

const (
	maxModuleBytes = 256 << 20
	magic          = "\x00asm"
	entryPoint     = "_start"
)

func Run(args []string) error {
	supervisor, job, err := wire.AcceptJob(args)
	if err != nil {
		return err
	}
	// The module sees the sandbox's files, so if the engine were dumpable it could open /proc/self/mem.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return supervisor.Send(wire.EngineReport{Failure: wire.StepOther.Wrap(os.NewSyscallError("shield the engine", err))})
	}
	// Where --without seccomp has waived the program's filter, there may be none to be had.
	if mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); mode == unix.SECCOMP_MODE_FILTER {
		if err := seccomp.Confine(seccomp.WasmEngine()); err != nil {
			return supervisor.Send(wire.EngineReport{Failure: wire.StepOther.Wrap(err)})
		}
	}
	// A module can catch no signal, and Go would ignore some of these and print its stacks on others.
	for _, signal := range []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM} {
		script.SwapAction(signal, &script.Sigaction{})
	}
	file, err := open(job)
	if err != nil {
		return supervisor.Send(wire.EngineReport{Failure: wire.StepExec.Wrap(err)})
	}
	module, err := read(file)
	if err != nil {
		return supervisor.Send(cannotRun(job, err))
	}
	// From here on the limits are watched: compiling is the module's doing.
	sum := fmt.Sprintf("%x", sha256.Sum256(module))
	if err := supervisor.Send(wire.EngineReport{Started: true, Module: sum}); err != nil {
		return err
	}
	ctx := context.Background()
	runtime, compiled, err := compile(ctx, supervisor, module)
	if err != nil {
		return supervisor.Send(cannotRun(job, err))
	}
	return supervisor.Send(execute(ctx, runtime, compiled, job))
}

func cannotRun(job wire.EngineJob, err error) wire.EngineReport {
	return wire.EngineReport{Failure: &wire.Failure{Step: wire.StepExec, Text: fmt.Sprintf(
		"%s: cannot run: %v; --isolation wasm runs a WASI preview 1 command, such as GOOS=wasip1 GOARCH=wasm go build makes", job.Args[0], err)}}
}

// open looks in the working folder before PATH, since modules are seldom installed.
func open(job wire.EngineJob) (*os.File, error) {
	for _, name := range append([]string{job.Args[0]}, steps.Candidates(job.Args[0], job.Env, ".")...) {
		if file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0); !errors.Is(err, os.ErrNotExist) {
			return file, err
		}
	}
	return nil, unix.ENOENT
}

func read(file *os.File) ([]byte, error) {
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	head := make([]byte, len(magic))
	_, _ = file.ReadAt(head, 0)
	if !info.Mode().IsRegular() || string(head) != magic {
		return nil, errors.New("it is not a WebAssembly module")
	}
	if info.Size() > maxModuleBytes {
		return nil, fmt.Errorf("it is larger than %d MiB", maxModuleBytes>>20)
	}
	module := make([]byte, info.Size())
	_, err = io.ReadFull(file, module)
	return module, err
}

func execute(ctx context.Context, runtime wazero.Runtime, compiled wazero.CompiledModule, job wire.EngineJob) wire.EngineReport {
	if compiled.ExportedFunctions()[entryPoint] == nil {
		return cannotRun(job, errors.New("it exports no "+entryPoint))
	}
	if _, err := wasi_snapshot_preview1.Instantiate(ctx, runtime); err != nil {
		return wire.EngineReport{Failure: wire.StepOther.Wrap(err)}
	}
	instance, err := runtime.InstantiateModule(ctx, compiled, configure(job))
	if err == nil {
		_, err = instance.ExportedFunction(entryPoint).Call(ctx)
	}
	if err == nil {
		return wire.EngineReport{Ended: true}
	} else if exit, exited := errors.AsType[*sys.ExitError](err); exited {
		return wire.EngineReport{Ended: true, Status: unix.WaitStatus(exit.ExitCode() & 0xff << 8)}
	}
	first, _, _ := strings.Cut(err.Error(), "\n")
	_, trap, trapped := strings.Cut(first, "wasm error: ")
	if !trapped && instance == nil {
		return cannotRun(job, errors.New(first))
	} else if !trapped {
		trap = first
	}
	return wire.EngineReport{Ended: true, Trap: trap}
}

// configure gives the module what a native program would have. The sandbox
// decides what its files are.
func configure(job wire.EngineJob) wazero.ModuleConfig {
	config := wazero.NewModuleConfig().
		WithStartFunctions().
		WithArgs(job.Args...).
		WithFSConfig(wazero.NewFSConfig().WithDirMount("/", "/")).
		// Given the files themselves, a module could make the caller's streams non-blocking.
		WithStdin(struct{ io.Reader }{os.Stdin}).
		WithStdout(struct{ io.Writer }{os.Stdout}).
		WithStderr(struct{ io.Writer }{os.Stderr}).
		WithSysWalltime().WithSysNanotime().WithSysNanosleep().
		WithRandSource(rand.Reader).
		WithEnv("PWD", job.Dir) // WASI has no working folder
	for _, variable := range job.Env {
		name, value, _ := strings.Cut(variable, "=")
		config = config.WithEnv(name, value)
	}
	return config
}
