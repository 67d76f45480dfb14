package scripted

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// signal sends PID 1 a piece that passes a signal on.
func (w *watch) signal(signal *wire.Signal) error {
	s, number, pid := w.s, int(signal.Number), w.program.Child.PID
	suspends := signal.Target == wire.Everyone && signal.Number == unix.SIGSTOP
	if suspends && w.suspension == nil {
		w.addSuspension()
	} else {
		defer w.remote.Reuse()
	}
	switch signal.Target {
	case wire.Everyone:
		s.Set(w.suspended, 0)
		if suspends {
			w.beginSuspension()
		} else if signal.Number == unix.SIGKILL {
			s.Set(w.killed, 1)
		}
		s.Try(unix.SYS_KILL, -1, number)
	case wire.Group:
		group := s.Var()
		s.Compute(group, pid, -1, 0)
		s.If(s.Try(unix.SYS_KILL, group, number).Failed(), func() { s.Try(unix.SYS_KILL, pid, number) })
	default:
		s.Try(unix.SYS_KILL, pid, number)
	}
	s.Goto(w.rest)
	return w.remote.Send()
}

// A suspension is a sandbox that was stopped along with its supervisor, by Ctrl-Z.
// A timer can continue a process, which would then run with nobody to poll its limits.
type suspension struct {
	check script.Label
	// due is when the next check is, by the watch's lasted. settled says that there has been one.
	due, settled script.Word
	// lastPID and cpuTime are as at the last check, and used is the sum of the rises in cpuTime.
	lastPID, cpuTime, used script.Word
}

func (w *watch) beginSuspension() {
	w.s.Compute(w.suspension.due, w.lasted, 1, int(wire.Tick)) // a fork may be under way
	w.s.Set(w.suspension.settled, 0)
	w.s.Set(w.suspension.used, 0)
	w.s.Set(w.suspended, script.Addr(w.suspension.check))
}

// addSuspension adds the steps that kill a suspended sandbox if it forks or works.
func (w *watch) addSuspension() {
	s := w.s
	u := &suspension{due: s.Var(), settled: s.Var(), lastPID: s.Var(), cpuTime: s.Var(), used: s.Var()}
	w.suspension = u
	u.check = s.Aside(func() {
		difference := s.Var()
		s.Compute(difference, w.lasted, -1, u.due)
		s.Jump(difference.Positive(), w.turn)
		s.Compute(u.due, w.lasted, 1, int(wire.Tick))
		lastPID, cpuTime := w.readLastPID(), w.sumCPUTime()
		s.If(u.settled.Is(1), func() {
			s.Compute(difference, u.lastPID, -1, lastPID)
			s.If(difference.IsNot(0), func() { w.killFor(w.ranOn) })
			s.Compute(difference, u.cpuTime, -1, cpuTime) // it falls when a process goes
			s.If(difference.Positive(), func() { s.Add(u.used, difference) })
			s.If(u.used.Between(int(wire.StoppingCPUTime), math.MaxInt), func() { w.killFor(w.ranOn) })
		})
		s.Set(u.settled, 1)
		s.Set(u.lastPID, lastPID)
		s.Set(u.cpuTime, cpuTime)
		s.Goto(w.turn)
	})
}

func watching() script.Explain { return fork.Doing("watch the suspended sandbox") }

// readLastPID returns the last id that the namespace gave out, which ends /proc/loadavg; see proc_loadavg(5).
func (w *watch) readLastPID() (pid script.Word) {
	const textBytes = 128
	s, text, at := w.s, w.s.Buffer(textBytes), w.s.Var()
	fd := s.Call(watching(), unix.SYS_OPENAT, unix.AT_FDCWD, "loadavg", unix.O_RDONLY|unix.O_CLOEXEC)
	size := s.Call(watching(), unix.SYS_READ, fd, text, textBytes)
	s.Close(fd)
	s.Compute(at, size, 1, text-1)
	back := s.Here()
	s.Add(at, -1)
	s.Jump(s.Load(at, -1).And(0xff).Between('0', '9'), back)
	return w.parseNumber(at)
}

// parseNumber reads the digits at a pointer, which it moves past them.
func (w *watch) parseNumber(at script.Word) (number script.Word) {
	s, number := w.s, w.s.Var()
	s.Set(number, 0)
	next := s.Here()
	digit := s.Load(at, 0)
	s.If(digit.And(0xff).Between('0', '9'), func() {
		s.Compute(number, number, 10, digit.And(0xf))
		s.Add(at, 1)
		s.Goto(next)
	})
	return number
}

// sumCPUTime adds up the processor time of every process in /proc but PID 1, in nanoseconds.
func (w *watch) sumCPUTime() (sum script.Word) {
	const entriesBytes, lengthAt, nameAt = 4096, 16, 19 // see getdents64(2)
	s := w.s
	sum, entries, entry, name, clock, own := s.Var(), s.Buffer(entriesBytes), s.Var(), s.Var(), s.Var(), s.Var()
	s.Set(sum, 0)
	proc := s.Call(watching(), unix.SYS_OPENAT, unix.AT_FDCWD, ".", unix.O_RDONLY|unix.O_CLOEXEC)
	more := s.Here()
	left := s.Call(watching(), unix.SYS_GETDENTS64, proc, entries, entriesBytes)
	s.If(left.Positive(), func() {
		s.Set(entry, entries)
		next := s.Here()
		s.Compute(name, entry, 1, nameAt)
		pid := w.parseNumber(name)
		s.If(pid.Between(2, math.MaxInt), func() {
			s.Compute(clock, pid, -8, -6) // ~pid<<3 | 2, as clock_getcpuclockid(3) gives
			s.If(w.readClock(own, clock).Is(0), func() { s.Add(sum, own) })
		})
		length := s.Load(entry, lengthAt).And(0xffff)
		s.Add(entry, length)
		s.Compute(left, length, -1, left)
		s.Jump(left.Positive(), next)
		s.Goto(more)
	})
	s.Close(proc)
	return sum
}
