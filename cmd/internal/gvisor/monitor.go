// Package gvisor runs a program under runsc, inside a sandbox's room.
//
//	PID 1
//	 └ Monitor     speaks to the supervisor, and passes on signals
//	    └ Launch   root of a nested user namespace; writes the bundle, becomes runsc
//	       └ Init  PID 1 of gVisor's kernel
//	          └ the program
//
// Init's stdin is a socket to Monitor, over which it gets its orders and the
// program's streams. So what runsc prints never mixes with them. All lives in
// the room's namespaces and cgroup, and ends with them.
package gvisor

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/engine"
	"github.com/jail/jail/nsjail"
)

// LaunchJob is the job of jailctl's that must call Launch.
const LaunchJob = "gvisor-launch"

const (
	// maxLogBytes is what is kept of runsc's output.
	maxLogBytes = 4 << 10
	// lastWords is how long a failing runsc has to say why.
	lastWords = 2 * time.Second
)

// Monitor runs the supervisor's job. It leaves runsc running: PID 1 ends that.
func Monitor(args []string) error {
	supervisor, job, err := engine.Accept(args)
	if err != nil {
		return err
	}
	socket, log, err := startRunsc(job)
	var last engine.Report
	if err == nil {
		last, err = follow(supervisor, guest{File: socket}, job)
	}
	call, _ := errors.AsType[*os.SyscallError](err)
	switch {
	case err == nil:
	case call != nil && (call.Syscall == engine.StepExec || call.Syscall == engine.StepChdir):
		last = engine.Failed(call.Syscall, err)
	case errors.Is(err, errInitGone):
		last = engine.Report{Failure: "--isolation gvisor: runsc ended before the program did: " + log.text()}
	default:
		last = engine.Report{Failure: "--isolation gvisor: " + err.Error()}
	}
	return supervisor.Report(last)
}

// follow starts the program, and returns its last report.
func follow(supervisor engine.Conn, g guest, job engine.Job) (last engine.Report, err error) {
	signals := make(chan os.Signal, 64)
	signal.Notify(signals)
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

func startRunsc(job engine.Job) (socket *os.File, log runscLog, err error) {
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	theirs := os.NewFile(uintptr(sockets[1]), "monitor")
	defer theirs.Close()
	output, input, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer input.Close()
	launch := exec.Command(engine.Program, append([]string{"internal", nsjail.Version, LaunchJob, fmt.Sprint(job.OpenFiles)}, job.Mounts...)...)
	launch.Stdin, launch.Stdout, launch.Stderr = theirs, input, input
	// runsc must be root somewhere. Nested, it cannot undo the room's mounts.
	launch.SysProcAttr = &syscall.SysProcAttr{
		Setsid:      true,
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if err := launch.Start(); err != nil {
		return nil, nil, fmt.Errorf("create a nested user namespace for runsc: %w; jailctl doctor shows what this host offers", err)
	}
	log = make(runscLog, 1)
	go func() {
		text, _ := io.ReadAll(io.LimitReader(output, maxLogBytes))
		log <- string(text)
		_, _ = io.Copy(io.Discard, output)
	}()
	return os.NewFile(uintptr(sockets[0]), "init"), log, nil
}

// A runscLog yields the start of what runsc printed.
type runscLog chan string

func (l runscLog) text() string {
	var text string
	select {
	case text = <-l:
	case <-time.After(lastWords):
	}
	return cmp.Or(strings.Join(strings.Fields(text), " "), "it gave no reason")
}
