// Package gvisor runs a program under runsc, inside a native sandbox.
//
//	PID 1
//	 └ Monitor     speaks to the supervisor, and passes on signals
//	    └ runsc    root of a nested user namespace
//	       └ Init  PID 1 of gVisor's kernel
//	          └ the program
//
// Init's stdin is a socket to Monitor, over which it gets its scripts and the
// program's streams. So what runsc prints never mixes with them. All lives in
// the sandbox's namespaces and cgroup, and ends with them.
package gvisor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine"
	"github.com/jail/jail/nsjail/internal/wire"
)

// Monitor runs the supervisor's job. It leaves runsc running: PID 1 ends that.
func Monitor(args []string) error {
	supervisor, job, err := engine.Accept(args)
	if err != nil {
		return err
	}
	signals := make(chan os.Signal, 64)
	signal.Notify(signals)
	g, err := boot(job)
	var last wire.EngineReport
	if err == nil {
		last, err = follow(supervisor, g, job, signals)
	}
	failure, _ := errors.AsType[*wire.Failure](err)
	switch {
	case err == nil:
	case failure != nil && (failure.Step == wire.StepExec || failure.Step == wire.StepChdir):
		last = wire.EngineReport{Failure: failure}
	case errors.Is(err, errInitGone):
		last = wire.EngineReport{Failure: &wire.Failure{Text: "--isolation gvisor: runsc ended before the program did: " + g.log()}}
	default:
		last = wire.EngineReport{Failure: &wire.Failure{Text: "--isolation gvisor: " + err.Error()}}
	}
	return supervisor.Send(last)
}

// follow starts the program, and returns its last report.
func follow(supervisor wire.EngineConn, g guest, job wire.EngineJob, signals <-chan os.Signal) (last wire.EngineReport, err error) {
	streams, offset, err := takeStreams()
	if err != nil {
		return last, fmt.Errorf("reopen the streams: %w", err)
	}
	err = g.prepare(streams, int(offset))
	for _, fd := range streams {
		unix.Close(fd)
	}
	if err != nil {
		return last, err
	}
	g.traces = g.needsStatFix()
	program, err := g.spawn(job)
	if err != nil {
		return last, err
	}
	_ = supervisor.Send(wire.EngineReport{Started: true})
	// A pipe must close when the program closes it.
	release := newScript()
	for fd := range streams {
		if fd > 0 || offset < 0 {
			release.Add("close the streams", unix.SYS_CLOSE, firstStream+fd)
		}
	}
	if _, err = g.run(release); err == nil {
		last, err = g.watch(program, job.Pids, signals)
	}
	if offset >= 0 { // gVisor keeps a file's offset to itself
		if r, err := g.call("find stdin's place", unix.SYS_LSEEK, firstStream, 0, io.SeekCurrent); err == nil {
			_, _ = unix.Seek(0, int64(r.result), io.SeekStart)
		}
	}
	return last, err
}
