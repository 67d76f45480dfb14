package gvisor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/engine"
)

// tasksPoll is how often Init counts tasks: gVisor does not record a refused fork.
const tasksPoll = 50 * time.Millisecond

// Init is PID 1 in gVisor's kernel. It starts the program, passes on signals,
// reaps, and tells Monitor how the program ended.
func Init([]string) error {
	streams, err := receiveStreams()
	if err != nil {
		return fmt.Errorf("receive the streams: %w", err)
	}
	monitor := engine.NewConn(os.Stdin)
	var job order
	if err := monitor.Receive(&job); err != nil {
		return fmt.Errorf("receive the command: %w", err)
	}
	if job.Offset > 0 {
		_, _ = unix.Seek(streams[0], job.Offset, io.SeekStart)
	}
	// gVisor's /dev is memory outside --disk, and would be the program's own.
	if err := os.Chown("/dev", os.Getuid(), -1); err != nil {
		return err
	}
	pid, failure := spawn(job.Job, streams)
	if failure != nil {
		return monitor.Send(event{Report: *failure})
	}
	for i, fd := range streams {
		if i > 0 || job.Offset < 0 {
			unix.Close(fd)
		}
	}
	if err := monitor.Send(event{Report: engine.Report{Started: true}}); err != nil {
		return err
	}
	go forwardSignals(monitor, pid)
	last := event{Report: watch(monitor, pid, job.Pids)}
	if job.Offset >= 0 {
		last.Offset, _ = unix.Seek(streams[0], 0, io.SeekCurrent)
	}
	return monitor.Send(last)
}

func receiveStreams() ([]int, error) {
	control := make([]byte, unix.CmsgSpace(3*4))
	_, n, _, _, err := unix.Recvmsg(0, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return nil, err
	}
	if messages, err := unix.ParseSocketControlMessage(control[:n]); err == nil && len(messages) == 1 {
		if streams, err := unix.ParseUnixRights(&messages[0]); err == nil && len(streams) == 3 {
			return streams, nil
		}
	}
	return nil, errors.New("there are not three")
}

func forwardSignals(monitor engine.Conn, pid int) {
	// Those that a terminal sends go to the group, as they do natively.
	toGroup := []unix.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGHUP, unix.SIGTSTP, unix.SIGCONT, unix.SIGWINCH}
	for number := unix.Signal(0); monitor.Receive(&number) == nil; {
		if !slices.Contains(toGroup, number) || unix.Kill(-pid, number) != nil {
			_ = unix.Kill(pid, number)
		}
	}
}

// watch reaps until the program ends.
func watch(monitor engine.Conn, program, maxTasks int) engine.Report {
	var full atomic.Bool
	count := func(gone int) {
		if maxTasks > 1 && programTasks()+gone >= maxTasks {
			full.Store(true)
		}
	}
	go func() {
		for range time.Tick(tasksPoll) {
			count(0)
		}
	}()
	for {
		var status unix.WaitStatus
		switch pid, err := unix.Wait4(-1, &status, unix.WALL|unix.WUNTRACED, nil); {
		case err == unix.EINTR, err == nil && pid != program:
		case err != nil:
			return engine.Report{Failure: "wait for the program: " + err.Error()}
		case status.Stopped():
			_ = monitor.Send(event{Stopped: true})
		default:
			count(1)
			return engine.Report{Ended: true, Status: status, PidsHit: full.Load()}
		}
	}
}

// programTasks counts every task but our own threads.
func programTasks() int {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info)
	threads, _ := os.ReadDir("/proc/self/task")
	return int(info.Procs) - len(threads)
}
