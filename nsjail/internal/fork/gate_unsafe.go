package fork

import (
	"encoding/binary"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// A gate lets a parent go on while its child runs. The parent cannot be
// suspended as vfork would have it, so it learns of the child's execve from
// set_tid_address(2): the kernel clears sharing when the child leaves our memory.
type gate struct {
	event     int
	next      int // the position of the call after the wait
	meanwhile func() error
	giveUp    func() bool
	sharing   uint32
}

// Gated returns a list whose child runs beside its parent, and stops at
// [Checklist.Await] until meanwhile has returned. If that fails, the child
// ends there. It must be started with CLONE_FILES.
func Gated(meanwhile func() error) *Checklist { return beside(&gate{meanwhile: meanwhile}) }

// Watched returns a list for a child that others can hold up. It is killed if it
// is stopped before it executes, or is slow to and giveUp says so.
func Watched(giveUp func() bool) *Checklist { return beside(&gate{giveUp: giveUp}) }

func beside(g *gate) *Checklist {
	g.event, g.sharing = -1, 1
	c := &Checklist{gate: g}
	c.AddStep(wire.StepClone, cloneAction, unix.SYS_SET_TID_ADDRESS, unsafe.Pointer(&g.sharing))
	return c
}

const stepAwait = "wait for PID 1"

// Await is the step at which the child of a [Gated] list waits.
func (c *Checklist) Await() {
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		c.err = os.NewSyscallError(stepAwait, err)
	}
	c.gate.event = event
	c.gate.next = 1 + c.Add(stepAwait, unix.SYS_READ, event, unsafe.Pointer(new(uint64)), 8)
}

func (c *Checklist) startGated(flags uintptr) (pid int, err error) {
	g := c.gate
	if g.event >= 0 {
		defer unix.Close(g.event)
	}
	if pid, err = c.clone(flags); err != nil {
		return 0, err
	}
	if err := g.open(); err != nil {
		// A parent that has given up its rights may not signal a child that still
		// has them, so the gate now leads to an exit. The kill is for a child that is stuck.
		c.calls[g.next] = call{trap: unix.SYS_EXIT_GROUP}
		_ = g.release()
		_ = unix.Kill(pid, unix.SIGKILL)
		Reap(pid)
		return 0, err
	}
	const futexWait = 0
	patience := unix.NsecToTimespec(100e6)
	for atomic.LoadUint32(&g.sharing) != 0 {
		_, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&g.sharing)), futexWait, 1, uintptr(unsafe.Pointer(&patience)), 0, 0)
		switch {
		case errno != unix.ETIMEDOUT:
		case has(pid, unix.WEXITED): // one that is killed before its first step never clears the word
			return pid, nil
		case g.giveUp != nil && (has(pid, unix.WSTOPPED) || g.giveUp()):
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	return pid, nil
}

func (g *gate) open() error {
	if g.meanwhile == nil {
		return nil
	} else if err := g.meanwhile(); err != nil {
		return err
	}
	return g.release()
}

func (g *gate) release() error {
	_, err := unix.Write(g.event, binary.NativeEndian.AppendUint64(nil, 1))
	return os.NewSyscallError(stepAwait, err)
}

// has reports whether a child is in a state that waitid(2) names.
func has(pid, state int) bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, pid, &info, state|unix.WNOHANG|unix.WNOWAIT, nil)
	return err != nil || info.Signo != 0
}
