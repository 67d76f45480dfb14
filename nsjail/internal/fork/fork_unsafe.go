// Package fork starts a process that runs a prepared list of system calls and
// then executes a program.
//
// Go cannot run in a forked child, and os/exec has no place for Landlock or
// seccomp. So the list is data, and a few instructions of assembly walk it.
// The child shares the parent's memory until it executes, which costs the same
// whatever the parent's size and lets the parent read each call's result.
package fork

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// call is laid out for the assembly.
type call struct {
	trap   uintptr
	args   [6]uintptr
	result uintptr
	copyTo *uintptr // if set, gets the result too, for a later call to read
	// If the call returns excused, an error, the child goes on to the next one.
	// If it succeeds, the child passes over skip bytes of calls.
	excused, skip uintptr
}

const maxErrno = 4095

// A label describes a call in its failure.
type label struct {
	step   wire.Step
	action string
}

// A Checklist is the system calls that a child makes, in order. The first that
// fails ends the child. Its last step must be Exec or Exit.
type Checklist struct {
	calls  []call
	labels []label
	keep   []unsafe.Pointer // holds what the calls point at on the heap
	err    error
	// cgroup is the version 2 cgroup for the child to be born in, if inCgroup.
	cgroup   int
	inCgroup bool
	gate     *gate
}

// cloneAndRun makes the clone call trap(a1, a2). The child walks calls without
// touching the stack; the parent gets the kernel's raw return value.
func cloneAndRun(trap, a1, a2 uintptr, calls *call) uintptr

// Add appends a call and returns its position. Each argument is an int, a
// uintptr, a string, a []string or an unsafe.Pointer.
func (c *Checklist) Add(name string, trap uintptr, args ...any) int {
	return c.AddStep(wire.StepOther, name, trap, args...)
}

// AddStep is Add for a call whose failure is told apart from others.
func (c *Checklist) AddStep(step wire.Step, name string, trap uintptr, args ...any) int {
	next := call{trap: trap}
	for i, arg := range args {
		next.args[i] = c.word(label{step, name}, arg)
	}
	c.calls = append(c.calls, next)
	c.labels = append(c.labels, label{step, name})
	return len(c.calls) - 1
}

func (c *Checklist) word(l label, arg any) uintptr {
	var pointer unsafe.Pointer
	var err error
	switch arg := arg.(type) {
	case int:
		return uintptr(arg)
	case uintptr:
		return arg
	case unsafe.Pointer:
		pointer = arg
	case string:
		var text *byte
		text, err = syscall.BytePtrFromString(arg)
		pointer = unsafe.Pointer(text)
	case []string:
		var list []*byte
		list, err = syscall.SlicePtrFromStrings(arg)
		pointer = unsafe.Pointer(unsafe.SliceData(list))
	default:
		err = unix.EINVAL
	}
	if err != nil {
		c.err = l.step.Fail(l.action, err)
	}
	c.keep = append(c.keep, pointer)
	return uintptr(pointer)
}

// OrElse makes the last call a fallback for the one before it, which is made
// only if that one fails with errno.
func (c *Checklist) OrElse(errno unix.Errno) {
	first := &c.calls[len(c.calls)-2]
	first.excused, first.skip = -uintptr(errno), unsafe.Sizeof(call{})
}

// Result is what the call at a position returned, or 0 if it never ran.
func (c *Checklist) Result(position int) int { return int(c.calls[position].result) }

// InCgroup has the child born in a version 2 cgroup.
func (c *Checklist) InCgroup(dir int) { c.cgroup, c.inCgroup = dir, true }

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
			return 0, c.labels[i].step.Fail(c.labels[i].action, unix.Errno(-made.result))
		}
	}
	return pid, nil
}

const cloneAction = "create the process"

func (c *Checklist) clone(flags uintptr) (pid int, err error) {
	flags |= unix.CLONE_VM
	trap, a1, a2 := uintptr(unix.SYS_CLONE), flags|uintptr(unix.SIGCHLD), uintptr(0)
	if c.inCgroup {
		args := &struct {
			flags, pidfd, childTID, parentTID, exitSignal, stack, stackSize, tls, setTID, setTIDSize, cgroup uint64
		}{flags: uint64(flags) | unix.CLONE_INTO_CGROUP, exitSignal: uint64(unix.SIGCHLD), cgroup: uint64(c.cgroup)}
		trap, a1, a2 = unix.SYS_CLONE3, c.word(label{}, unsafe.Pointer(args)), unsafe.Sizeof(*args)
	}
	// A Go signal handler must never run in the child, so it is born with
	// every signal blocked. See ResetSignals.
	runtime.LockOSThread()
	var before unix.Sigset_t
	all := unix.Sigset_t{Val: [16]uint64{^uint64(0)}}
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before)
	returned := cloneAndRun(trap, a1, a2, &c.calls[0])
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
	runtime.UnlockOSThread()
	if -returned <= maxErrno {
		return 0, wire.StepClone.Fail(cloneAction, unix.Errno(-returned))
	}
	return int(returned), nil
}

// Reap waits for a child to end.
func Reap(pid int) unix.WaitStatus {
	var status unix.WaitStatus
	for {
		if _, err := unix.Wait4(pid, &status, 0, nil); err != unix.EINTR {
			return status
		}
	}
}
