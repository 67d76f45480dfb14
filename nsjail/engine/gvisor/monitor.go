// Package gvisor runs a program under runsc, inside a sandbox's room.
//
//	PID 1
//	 └ Monitor     speaks to the supervisor, and passes on signals
//	    └ runsc    root of a nested user namespace
//	       └ Init  PID 1 of gVisor's kernel
//	          └ the program
//
// Init's stdin is a socket to Monitor, over which it gets its orders and the
// program's streams. So what runsc prints never mixes with them. All lives in
// the room's namespaces and cgroup, and ends with them.
package gvisor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine"
)

// Monitor runs the supervisor's job. It leaves runsc running: PID 1 ends that.
func Monitor(args []string) error {
	supervisor, job, err := engine.Accept(args)
	if err != nil {
		return err
	}
	signals := make(chan os.Signal, 64)
	signal.Notify(signals)
	g, log, err := boot(job)
	var last engine.Report
	if err == nil {
		last, err = follow(supervisor, g, job, signals)
	}
	call, _ := errors.AsType[*os.SyscallError](err)
	switch {
	case err == nil:
	case call != nil && (call.Syscall == engine.StepExec || call.Syscall == engine.StepChdir):
		last = engine.Failed(call.Syscall, err)
	case errors.Is(err, errInitGone):
		last = engine.Report{Failure: "--isolation gvisor: runsc ended before the program did: " + log()}
	default:
		last = engine.Report{Failure: "--isolation gvisor: " + err.Error()}
	}
	return supervisor.Report(last)
}

// follow starts the program, and returns its last report.
func follow(supervisor engine.Conn, g guest, job engine.Job, signals <-chan os.Signal) (last engine.Report, err error) {
	streams, offset, err := takeStreams()
	if err != nil {
		return last, fmt.Errorf("reopen the streams: %w", err)
	}
	err = g.prepare(streams, offset)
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
	_ = supervisor.Report(engine.Report{Started: true})
	// A pipe must close when the program closes it.
	release := new(script)
	for fd := range int64(len(streams)) {
		if fd > 0 || offset < 0 {
			release.add("close the streams", unix.SYS_CLOSE, firstStream+fd)
		}
	}
	if _, err = g.run(release); err == nil {
		last, err = g.watch(program, job.Pids, signals)
	}
	if offset >= 0 { // gVisor keeps a file's offset to itself
		if r, err := g.run(new(script).add("find stdin's place", unix.SYS_LSEEK, firstStream, 0, io.SeekCurrent)); err == nil {
			_, _ = unix.Seek(0, r.Result, io.SeekStart)
		}
	}
	return last, err
}
