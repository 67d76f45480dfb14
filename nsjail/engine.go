package nsjail

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/pid1"
	"github.com/jail/jail/nsjail/internal/wire"
)

// An engineJob and engineReports are lines of JSON on the engine's socket.
// nsjail/engine is the other end, and describes the fields.
type engineJob struct {
	Args, Env  [][]byte
	Dir        []byte
	Pids       int
	OpenFiles  uint64
	Filter     []byte
	Mounts     []string
	CloseFiles bool
}

type engineReport struct {
	Started, Ended bool
	Module         string
	Size           int64
	Status         unix.WaitStatus
	PidsHit        bool
	Trap           string
	Step, Failure  string
	Errno          unix.Errno
}

const (
	// maxEngineReport bounds a line, which a program that took over its engine would choose.
	maxEngineReport = 16 << 10
	exitTrap        = exitSignal + int(unix.SIGABRT)
)

// An engine is a room that starts jailctl in the program's place, and answers
// as if the program ran there itself. So the spec goes on describing the program.
type engine struct {
	room
	level string
	job   engineJob
	// hostTasks is the limit on the engine's own processes and threads.
	hostTasks int
	// adapt, if set, changes how the engine is started.
	adapt func(*wire.Spawn)
	// serve, if set, answers the engine's first report.
	serve func(first engineReport)

	run      *run
	socket   *os.File
	reports  *bufio.Reader
	last     engineReport
	listened chan struct{}
	failure  error
	// outOfMemory says that we killed the engine at the memory limit.
	outOfMemory atomic.Bool
}

func (e *engine) join(r *run, inner room) room {
	e.run, e.room = r, inner
	r.result.Layers.Isolation = e.level
	if e.job.Pids = r.limits.Pids; e.job.Pids > 0 {
		r.limits.Pids = min(e.hostTasks, maxPids)
		if r.spawn.MaxTasks > 0 {
			r.spawn.MaxTasks = r.limits.Pids
		}
	}
	r.atEnd(e.conclude)
	return e
}

func (e *engine) send(request *wire.Request) error {
	if request.Spawn == nil {
		return e.room.send(request)
	}
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("create a socket for the engine", err)
	}
	_ = unix.SetNonblock(sockets[0], true)
	e.socket = os.NewFile(uintptr(sockets[0]), "engine")
	e.reports = bufio.NewReaderSize(e.socket, maxEngineReport)
	e.run.atClose(func() { e.socket.Close() })

	spawn := *request.Spawn
	e.job.Args, e.job.Env, e.job.Dir, e.job.OpenFiles = asBytes(spawn.Args), asBytes(spawn.Env), []byte(spawn.Dir), spawn.OpenFiles
	// The program's environment could steer the engine's runtime or loader.
	spawn.Args, spawn.Env = append([]string{engineProgram}, helperArgs(e.level)...), nil
	spawn.Control = os.NewFile(uintptr(sockets[1]), "supervisor")
	defer spawn.Control.Close()
	if e.adapt != nil {
		e.adapt(&spawn)
	}
	return e.room.send(&wire.Request{Spawn: &spawn})
}

// asBytes keeps JSON from altering words that are not UTF-8.
func asBytes(words []string) [][]byte {
	all := make([][]byte, len(words))
	for i, word := range words {
		all[i] = []byte(word)
	}
	return all
}

func (e *engine) receive() (*wire.Report, error) {
	report, err := e.room.receive()
	if failure, ok := errors.AsType[*wire.Failure](err); ok && failure.Step == fork.StepExec {
		return nil, fmt.Errorf("--isolation %s: start jailctl inside the sandbox: %s; it must be executable and, with --image, static (make install)", e.level, failure.Text)
	}
	switch {
	case err != nil:
	case report.Started != nil:
		if err = e.awaitStart(); err != nil {
			wire.CloseAll(report.Started.Listener, report.Started.Master)
		}
	case report.Exited != nil:
		<-e.listened
		e.translate(report.Exited)
	}
	return report, err
}

// awaitStart returns once the program runs. An engine that ends first may have
// met a limit, which is judged with the ending.
func (e *engine) awaitStart() error {
	_ = json.NewEncoder(e.socket).Encode(e.job) // an engine that has gone reports nothing
	first, _ := e.next()
	if first.Step != "" {
		return first.err()
	}
	e.last, e.listened = first, make(chan struct{})
	go func() {
		defer close(e.listened)
		if first.Started && e.serve != nil {
			e.serve(first)
		}
		if report, ok := e.next(); ok {
			e.last = report
		}
	}()
	return nil
}

func (e *engine) next() (report engineReport, ok bool) {
	line, err := e.reports.ReadSlice('\n')
	return report, err == nil && json.Unmarshal(line, &report) == nil
}

// err is the failure in a report, in a form that diagnose knows.
func (r engineReport) err() error {
	if step, ok := map[string]string{"exec": fork.StepExec, "chdir": pid1.StepChdir}[r.Step]; ok && r.Errno != 0 {
		return &wire.Failure{Step: step, Errno: r.Errno, Text: r.Failure}
	} else if r.Step == "exec" {
		return execError{errors.New(r.Failure)}
	}
	return errors.New(r.Failure)
}

// translate turns the engine's ending into the program's.
func (e *engine) translate(exited *wire.Exited) {
	exited.Stragglers = 0 // they are the engine's
	switch status := e.last.Status; {
	case e.last.Ended && (status.Exited() || status.Signaled()):
		exited.Status = status
		return
	case e.last.Failure != "":
		e.failure = e.last.err()
	case exited.Status.Signaled():
		return
	default:
		e.failure = fmt.Errorf("--isolation %s: jailctl exited with status %d and no report; it must be version %s, and have enough --memory",
			e.level, exited.Status.ExitStatus(), Version)
	}
	// An engine fails when a limit kills a part of it, and then the limit is the cause.
	exited.Status = unix.WaitStatus(unix.SIGKILL)
}

func (e *engine) conclude() {
	result := &e.run.result
	switch {
	case e.outOfMemory.Load() && result.Status == StatusSignaled:
		result.Status = StatusMemory
		result.hit(limitMemory)
	case e.failure != nil && result.Status == StatusSignaled:
		result.Signal, e.run.err = "", e.failure
		result.fail(e.failure)
	case e.last.Trap != "" && result.Status == StatusExited:
		result.Status, result.ExitCode, result.Trap = StatusTrap, exitTrap, e.last.Trap
	}
	if e.last.PidsHit {
		result.hit(limitPids)
	}
}
