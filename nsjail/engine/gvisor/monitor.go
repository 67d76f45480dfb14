// Package gvisor runs a program under runsc, inside a native sandbox.
//
//	PID 1
//	 └ Monitor     speaks to the supervisor, and passes on signals
//	    └ runsc    root of a nested user namespace
//	       └ Init  PID 1 of gVisor's kernel
//	          └ the program or, for a session or a network, the agent and its programs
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
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/relay"
	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// Monitor runs the supervisor's job. It leaves runsc running: PID 1 ends that.
func Monitor(args []string) error {
	supervisor, job, err := wire.AcceptJob(args)
	if err != nil {
		return err
	}
	signals := make(chan os.Signal, 64)
	signal.Notify(signals)
	g, err := boot(job)
	var last wire.EngineReport
	if err == nil && job.NeedsAgent() {
		last, err = followAgent(supervisor, g, job)
	} else if err == nil {
		last, err = follow(supervisor, g, job, signals)
	}
	return relay.Conclude(supervisor, "gvisor", last, err, func() string { return "runsc ended before the program did: " + g.log() })
}

// follow starts the program, and returns its last report.
func follow(supervisor wire.EngineConn, g guest, job wire.EngineJob, signals <-chan os.Signal) (last wire.EngineReport, err error) {
	streams, offset, err := takeStreams()
	if err != nil {
		return last, fmt.Errorf("reopen the streams: %w", err)
	}
	_, err = g.run(func(s *script.Script) []script.Word {
		prepare(s, streams, int(offset))
		return nil
	})
	wire.CloseAll(streams...)
	if err != nil {
		return last, err
	}
	g.traces = g.needsStatFix()
	program, err := g.spawn(func(s *script.Script) { g.becomeProgram(s, job) })
	if err != nil {
		return last, err
	}
	_ = supervisor.Send(wire.EngineReport{Started: true})
	// A pipe must close when the program closes it.
	_, err = g.run(func(s *script.Script) []script.Word {
		for fd := range streams {
			if fd > 0 || offset < 0 {
				s.Call(fork.Doing("close the streams"), unix.SYS_CLOSE, firstStream+fd)
			}
		}
		return nil
	})
	if err == nil {
		last, err = g.watch(program, job.Pids, signals)
	}
	if offset >= 0 { // gVisor keeps a file's offset to itself
		if place, err := g.call("find stdin's place", unix.SYS_LSEEK, firstStream, 0, io.SeekCurrent); err == nil {
			_, _ = unix.Seek(0, int64(place), io.SeekStart)
		}
	}
	return last, err
}

// takeStreams returns new descriptors for the three streams, and stdin's offset
// or -1. It lets go of the old ones, but for a stdin that has an offset.
func takeStreams() (streams []*os.File, offset int64, err error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, 0, err
	}
	defer null.Close()
	streams = make([]*os.File, 3)
	for fd := range streams {
		mode, right := unix.O_WRONLY, uint32(unix.S_IWOTH)
		if fd == 0 {
			mode, right = unix.O_RDONLY, unix.S_IROTH
		}
		letOthersReopen(fd, right)
		// gVisor makes a stream non-blocking, which must not reach the caller's description of it.
		reopened, err := unix.Open("/proc/self/fd/"+strconv.Itoa(fd), mode|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, 0, err
		}
		_ = unix.SetNonblock(reopened, false)
		streams[fd] = os.NewFile(uintptr(reopened), "stream")
	}
	if offset, err = unix.Seek(0, 0, io.SeekCurrent); err != nil {
		offset = -1
	}
	for fd := range streams {
		if fd > 0 || offset < 0 {
			_ = unix.Dup3(int(null.Fd()), fd, 0)
		}
	}
	return streams, offset, nil
}

// letOthersReopen makes /dev/stdout and the like work: gVisor takes a stream's
// owner for another user. Only a process that holds a pipe can reach it, and
// the terminal is the sandbox's own.
func letOthersReopen(fd int, right uint32) {
	var stat unix.Stat_t
	if _, err := unix.IoctlGetTermios(fd, unix.TCGETS); unix.Fstat(fd, &stat) == nil && (err == nil || stat.Mode&unix.S_IFMT == unix.S_IFIFO) {
		_ = unix.Fchmod(fd, stat.Mode&0o777|right)
	}
}

// tick is how long Init waits for SIGCHLD at a time. Signals are
// passed on in between, and tasks counted: gVisor records no refused fork.
const tick = 25 * time.Millisecond

// watch has Init reap until the program ends. With no signals to pass on, only a child wakes it.
func (g guest) watch(program int, maxTasks int, signals <-chan os.Signal) (last wire.EngineReport, err error) {
	pause := unix.NsecToTimespec(int64(tick))
	if signals == nil {
		pause = unix.NsecToTimespec(int64(time.Hour))
	}
	const stoppedStatus = 0x7f // the low byte of a stopped task's status
	for {
		for len(signals) > 0 {
			g.forward(program, (<-signals).(unix.Signal))
		}
		values, err := g.run(func(s *script.Script) []script.Word {
			const tasksAt = 80 // in struct sysinfo
			info, status := s.Data(new(unix.Sysinfo_t)), s.Var()
			s.Call(fork.Doing("count tasks"), unix.SYS_SYSINFO, info)
			pid := s.Call(fork.Doing("reap"), unix.SYS_WAIT4, -1, status.Addr(), unix.WALL|unix.WUNTRACED|unix.WNOHANG)
			return []script.Word{pid, status, info.Word(tasksAt).And(0xffff)}
		})
		if err != nil {
			return last, err
		}
		// One of the tasks is Init.
		last.PidsHit = last.PidsHit || maxTasks > 1 && values[2] > maxTasks
		switch pid, status := values[0], unix.WaitStatus(values[1]); {
		case pid == 0:
			_, _ = g.call("wait", unix.SYS_RT_SIGTIMEDWAIT, script.Struct{childSignal}, 0, &pause, script.SigsetBytes)
		case g.traces && status&0xff == stoppedStatus && !g.resume(pid, status):
		case pid != program:
		case status&0xff == stoppedStatus:
			_ = unix.Kill(os.Getpid(), unix.SIGSTOP) // which PID 1 takes for the program's stop
		default:
			last.Ended, last.Status = true, status
			return last, nil
		}
	}
}

// forward passes on a signal, as PID 1 would.
func (g guest) forward(program int, signal unix.Signal) {
	if signal == unix.SIGURG || signal == unix.SIGCHLD || signal == unix.SIGPIPE {
		return // Monitor gets these from its own runtime, children and pipes
	}
	if wire.TargetOf(signal) == wire.Group {
		if _, err := g.call("signal", unix.SYS_KILL, -program, int(signal)); !errors.Is(err, unix.ESRCH) {
			return
		}
	}
	_, _ = g.call("signal", unix.SYS_KILL, program, int(signal))
}
