package fork

import (
	"encoding/binary"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A gate holds a child back while its parent does something. The parent cannot
// be suspended as vfork would have it, so it learns of the child's execve from
// set_tid_address(2): the kernel clears sharing when the child leaves our memory.
type gate struct {
	event     int
	meanwhile func() error
	sharing   uint32
}

// Gated returns a list whose child runs beside its parent, and stops at
// [Checklist.Await] until meanwhile has returned. If that fails, the child is
// killed there. It must be started with CLONE_FILES.
func Gated(meanwhile func() error) *Checklist {
	c := &Checklist{gate: &gate{meanwhile: meanwhile, sharing: 1}}
	c.Add(StepClone, unix.SYS_SET_TID_ADDRESS, unsafe.Pointer(&c.gate.sharing))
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
	c.Add(stepAwait, unix.SYS_READ, event, unsafe.Pointer(new(uint64)), 8)
}

func (c *Checklist) startGated(flags uintptr) (pid int, err error) {
	defer unix.Close(c.gate.event)
	if pid, err = c.clone(flags); err != nil {
		return 0, err
	}
	if err = c.gate.meanwhile(); err == nil {
		_, err = unix.Write(c.gate.event, binary.NativeEndian.AppendUint64(nil, 1))
		err = os.NewSyscallError(stepAwait, err)
	}
	if err != nil {
		_ = unix.Kill(pid, unix.SIGKILL)
		Reap(pid)
		return 0, err
	}
	// A child that is killed before its first step never clears the word.
	const futexWait = 0
	patience := unix.NsecToTimespec(100e6)
	for atomic.LoadUint32(&c.gate.sharing) != 0 {
		_, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&c.gate.sharing)), futexWait, 1, uintptr(unsafe.Pointer(&patience)), 0, 0)
		if errno == unix.ETIMEDOUT && hasEnded(pid) {
			break
		}
	}
	return pid, nil
}

func hasEnded(pid int) bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return err != nil || info.Signo != 0
}
