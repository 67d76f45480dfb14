package fork

import (
	"encoding/binary"
	"os"
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// Start runs the list in a child cloned with flags, and returns once the child
// has executed or ended. If a step failed, the child has been reaped, and the
// error is a *wire.Failure.
func (c *Checklist) Start(flags uintptr) (pid int, err error) {
	if c.err != nil {
		return 0, c.err
	}
	defer runtime.KeepAlive(c)
	if c.gate == nil {
		pid, err = c.clone(flags | unix.CLONE_VFORK)
	} else {
		pid, err = c.startGated(flags)
	}
	if err != nil {
		return 0, err
	}
	for i, made := range c.calls {
		if made.result != 0 && -made.result <= maxErrno && made.result != made.excused {
			Reap(pid)
			return 0, c.Failure(i, unix.Errno(-made.result))
		}
	}
	return pid, nil
}

// Result is what the call at a position returned, or 0 if it never ran.
func (c *Checklist) Result(position int) int { return int(c.calls[position].result) }

func (c *Checklist) clone(flags uintptr) (pid int, err error) {
	flags |= unix.CLONE_VM
	trap, a1, a2 := uintptr(unix.SYS_CLONE), flags|uintptr(unix.SIGCHLD), uintptr(0)
	if c.Cgroup != 0 {
		args := &cloneArgs{flags: flags | unix.CLONE_INTO_CGROUP, exitSignal: uintptr(unix.SIGCHLD), cgroup: c.Cgroup}
		trap, a1, a2 = unix.SYS_CLONE3, c.word(args), unsafe.Sizeof(*args)
	}
	// A Go signal handler must never run in the child, so it is born with
	// every signal blocked. See ResetSignals.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before unix.Sigset_t
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{Val: [16]uint64{^uint64(0)}}, &before)
	returned := cloneAndRun(trap, a1, a2, &c.calls[0])
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
	if -returned <= maxErrno {
		return 0, wire.StepClone.Fail(cloneAction, unix.Errno(-returned))
	}
	return int(returned), nil
}

// Gated returns a list whose child runs beside its parent, and stops at
// [Checklist.Await] until meanwhile has returned. If that fails, the child
// ends there. It must be started with CLONE_FILES.
func Gated(meanwhile func() error) *Checklist {
	c := &Checklist{gate: &gate{meanwhile: meanwhile, event: -1, sharing: 1}}
	c.AddStep(wire.StepClone, cloneAction, unix.SYS_SET_TID_ADDRESS, &c.gate.sharing)
	return c
}

// Await is the step at which the child of a [Gated] list waits.
func (c *Checklist) Await() {
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		c.err = os.NewSyscallError(awaitAction, err)
	}
	c.gate.event = event
	c.gate.next = 1 + c.Add(awaitAction, unix.SYS_READ, event, new(uint64), 8)
}

func (c *Checklist) startGated(flags uintptr) (pid int, err error) {
	g := c.gate
	if g.event >= 0 {
		defer unix.Close(g.event)
	}
	if pid, err = c.clone(flags); err != nil {
		return 0, err
	}
	if g.meanwhile != nil {
		if err = g.meanwhile(); err == nil {
			err = g.open()
		}
	}
	if err != nil {
		c.abort(pid)
		return 0, err
	}
	const futexWait = 0
	timeout := unix.NsecToTimespec(100e6)
	for atomic.LoadUint32(&g.sharing) != 0 {
		_, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&g.sharing)), futexWait, 1, uintptr(unsafe.Pointer(&timeout)), 0, 0)
		switch {
		case errno != unix.ETIMEDOUT:
		case inState(pid, unix.WEXITED): // one that is killed before its first step never clears the word
			return pid, nil
		case g.giveUp != nil && (inState(pid, unix.WSTOPPED) || g.giveUp()):
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	return pid, nil
}

func (g *gate) open() error {
	_, err := unix.Write(g.event, binary.NativeEndian.AppendUint64(nil, 1))
	return os.NewSyscallError(awaitAction, err)
}

// inState reports whether a child is in a state that waitid(2) names.
func inState(pid, state int) bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, pid, &info, state|unix.WNOHANG|unix.WNOWAIT, nil)
	return err != nil || info.Signo != 0
}

// Reap waits for a child to end.
func Reap(pid int) (status unix.WaitStatus) {
	for {
		if _, err := unix.Wait4(pid, &status, 0, nil); err != unix.EINTR {
			return status
		}
	}
}
