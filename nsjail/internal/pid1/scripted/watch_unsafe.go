package scripted

import (
	"math"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// A watch is PID 1's loop while the program runs. It reaps, keeps the time limit, and
// walks each piece that comes. When PID 1 ends, the kernel kills whatever is left.
type watch struct {
	*Init
	program *steps.Program
	// turn is the top of the loop, and rest what follows the piece that may have come.
	turn, rest script.Label
	// children is a signalfd for SIGCHLD.
	children script.Word
	// began and lasted are in nanoseconds.
	began, lasted script.Word
	// Each of these is 0 until it is true.
	killed, timedOut, diskFull, ranOn script.Word
	// suspended holds the label of the steps that each turn takes while the sandbox is suspended, or 0.
	suspended  script.Word
	suspension *suspension
}

// newWatch adds the steps that must come before the fork.
func newWatch(i *Init, program *steps.Program) *watch {
	s := i.s
	w := &watch{
		Init: i, program: program, turn: s.Label(), rest: s.Label(), began: s.Var(), lasted: s.Var(),
		killed: s.Var(), timedOut: s.Var(), diskFull: s.Var(), ranOn: s.Var(), suspended: s.Var(),
	}
	const child, background = 1 << (unix.SIGCHLD - 1), 1 << (unix.SIGTTOU - 1) // the latter is for the fork
	explain := fork.Doing("wait in PID 1")
	s.Call(explain, unix.SYS_RT_SIGPROCMASK, unix.SIG_BLOCK, script.Struct{child | background}, 0, script.SigsetBytes)
	w.children = s.Call(explain, unix.SYS_SIGNALFD4, -1, script.Struct{child}, script.SigsetBytes, unix.SFD_CLOEXEC|unix.SFD_NONBLOCK)
	if t := program.Terminal; t != nil && t.Outer != nil {
		w.restoreAtEnd(t)
	}
	return w
}

// begin has any failure from here on end the sandbox at once.
func (w *watch) begin() {
	w.s.OnFailure(func() {
		w.s.Try(unix.SYS_KILL, -1, int(unix.SIGKILL))
		w.remote.ReportFailure()
		w.s.GotoAt(w.remote.AtEnd)
	})
}

func (w *watch) readClock(nanoseconds script.Word, clock any) (result script.Word) {
	now := w.s.Data(new(unix.Timespec))
	result = w.s.Try(unix.SYS_CLOCK_GETTIME, clock, now)
	w.s.Compute(nanoseconds, now.Word(0), int(time.Second), now.Word(8))
	return result
}

func (w *watch) loop() {
	const events, revents = unix.POLLIN << 32, 0xffff << 48 // in a struct pollfd
	s, explain := w.s, fork.Doing("wait in PID 1")
	polled, timeout, status := s.Data(script.Struct{socketFD | events, 0}), s.Data(new(unix.Timespec)), s.Var()
	s.Compute(polled.Word(8), w.children, 1, events)
	s.Set(timeout.Word(8), int(wire.Tick))

	s.Mark(w.turn)
	s.Call(explain, unix.SYS_PPOLL, polled, 2, timeout)
	s.Try(unix.SYS_READ, w.children, new(unix.SignalfdSiginfo), unsafe.Sizeof(unix.SignalfdSiginfo{}))
	// One child in each turn, so that a stream of orphans cannot keep the loop from its other work.
	pid := s.Call(explain, unix.SYS_WAIT4, -1, status.Addr(), unix.WALL|unix.WUNTRACED|unix.WNOHANG)
	s.Set(timeout.Word(8), 0)
	s.If(pid.Is(0), func() { s.Set(timeout.Word(8), int(wire.Tick)) })
	s.FailIf(w.readClock(w.lasted, unix.CLOCK_MONOTONIC).Failed(), explain)
	s.Compute(w.lasted, w.began, -1, w.lasted)
	w.checkDisk()

	const stoppedStatus = 0x7f
	s.Compute(pid, w.program.Child.PID, -1, pid)
	s.If(pid.Is(0), func() {
		s.If(status.And(0xff).IsNot(stoppedStatus), func() { w.end(status) })
		w.reportStopped()
	})
	s.Jump(polled.Word(0).Has(revents), w.remote.Next)

	s.Mark(w.rest)
	// This backs up the supervisor's own clock, which a stopped process cannot keep.
	if limit := w.program.Timeout; limit > 0 {
		s.If(w.lasted.Between(int(limit), math.MaxInt), func() { w.killFor(w.timedOut) })
	}
	s.If(w.suspended.IsNot(0), func() { s.GotoAt(w.suspended) })
	s.Goto(w.turn)
}

// killFor kills every process, and notes the reason.
func (w *watch) killFor(reason script.Word) {
	w.s.If(reason.Is(0), func() {
		w.s.Set(reason, 1)
		w.s.Set(w.killed, 1)
		w.s.Try(unix.SYS_KILL, -1, int(unix.SIGKILL))
	})
}

// checkDisk notes whether the scratch space is out of blocks or inodes.
func (w *watch) checkDisk() {
	if w.box.Root.ScratchBytes == 0 {
		return
	}
	var layout unix.Statfs_t
	stat := w.s.Data(&layout)
	w.s.If(w.s.Try(unix.SYS_FSTATFS, w.box.Stage, stat).Is(0), func() {
		for _, free := range []uintptr{unsafe.Offsetof(layout.Bavail), unsafe.Offsetof(layout.Ffree)} {
			w.s.If(stat.Word(free).Is(0), func() { w.s.Set(w.diskFull, 1) })
		}
	})
}

// reportStopped must not wait: a program can stop itself faster than a
// supervisor, which may be stopped too, reads of it.
func (w *watch) reportStopped() {
	w.s.If(w.killed.Is(0), func() {
		w.s.If(w.s.Try(unix.SYS_PPOLL, script.Struct{socketFD | unix.POLLOUT<<32}, 1, new(unix.Timespec)).Is(1), func() {
			w.reports[w.remote.Reply(nil)] = func([]*os.File) wire.Report { return wire.Report{Stopped: true} }
		})
	})
}

// end kills and reaps every process, makes the last report, and exits.
func (w *watch) end(status script.Word) {
	s, flags, stragglers := w.s, w.s.Var(), w.s.Var()
	s.Set(flags, unix.WALL|unix.WNOHANG) // killing walks every process on the host, so first see whether any is left
	again := s.Here()
	pid := s.Try(unix.SYS_WAIT4, -1, 0, flags)
	s.If(pid.Failed().Not(), func() {
		s.If(pid.Positive(), func() { s.Add(stragglers, 1) })
		s.If(pid.Is(0), func() {
			s.Try(unix.SYS_KILL, -1, int(unix.SIGKILL))
			s.Set(flags, unix.WALL)
		})
		s.Goto(again)
	})
	if w.program.Terminal != nil {
		s.Close(w.program.Slave)
	}
	// A struct rusage begins with two struct timevals and the largest resident set, in KiB.
	usage, cpuTime := s.Data(new(unix.Rusage)), s.Var()
	s.Try(unix.SYS_GETRUSAGE, unix.RUSAGE_CHILDREN, usage)
	for field, unit := range []time.Duration{time.Second, time.Microsecond, time.Second, time.Microsecond} {
		s.Compute(cpuTime, usage.Word(uintptr(8*field)), int(unit), cpuTime)
	}
	largest := usage.Word(unsafe.Offsetof(unix.Rusage{}.Maxrss))
	w.reports[w.remote.Reply(nil, status, cpuTime, largest, stragglers, w.diskFull, w.timedOut, w.ranOn, w.lasted)] = func([]*os.File) wire.Report {
		return wire.Report{Exited: &wire.Exited{
			Status: unix.WaitStatus(s.Value(status)), CPUTime: time.Duration(s.Value(cpuTime)), LargestBytes: int64(s.Value(largest)) << 10,
			Stragglers: s.Value(stragglers), Lasted: time.Duration(s.Value(w.lasted)),
			DiskFull: s.Value(w.diskFull) != 0, TimedOut: s.Value(w.timedOut) != 0, RanOn: s.Value(w.ranOn) != 0,
		}}
	}
	s.Exit(0)
}
