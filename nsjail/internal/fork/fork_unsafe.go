// Package fork starts a process that walks the steps of a script and then executes a program.
//
// Go cannot run in a forked child, and os/exec has no place for Landlock or
// seccomp. The child shares the parent's memory until it executes, which costs
// the same whatever the parent's size and lets the parent read each step's result.
package fork

import (
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// A Child is a process that a script forks.
type Child struct {
	PID script.Word
	// InCgroup is 1 if it was born in the cgroup.
	InCgroup script.Word
	// Sharing is a futex that is 1 until the child has executed or ended. CLONE_VFORK has no need of it.
	Sharing script.Word
}

// Add has a script fork a child, which takes steps and ends at their end or first failure.
// If cgroup is set, the child is born in that version 2 cgroup where the host allows it.
func Add(s *script.Script, flags uintptr, cgroup *os.File, steps func(Child)) Child {
	c := Child{s.Var(), s.Var(), s.Var()}
	start := s.Aside(func() {
		s.OnFailure(func() { s.Exit(script.ExitFailed) })
		s.RestoreTimerSlack()
		steps(c)
		s.Exit(0)
	})
	flags |= unix.CLONE_VM | unix.CLONE_PARENT_SETTID
	if flags&unix.CLONE_VFORK == 0 {
		flags |= unix.CLONE_CHILD_CLEARTID
		s.Set(c.Sharing, 1)
	}
	if s.Set(c.PID, 0); cgroup != nil {
		c.cloneInto(s, cgroup, flags, start)
	}
	s.If(c.PID.Is(0), func() { // containers refuse clone3
		s.Set(c.InCgroup, 0)
		// The architectures take child_tid and the unused tls in either order.
		result := s.Clone(start, unix.SYS_CLONE, flags|uintptr(unix.SIGCHLD), 0, c.PID.Addr(), c.Sharing.Addr(), c.Sharing.Addr())
		s.If(c.PID.Is(0), func() { s.FailIf(result.Failed(), wire.StepClone.Doing("create the process")) })
	})
	return c
}

// Begin clones a child with flags, and returns at once. executed waits until it has executed
// or ended, and leaves it to be reaped. executed must be kept until then, since it holds the child's steps.
func Begin(flags uintptr, steps func(*script.Script)) (pid int, executed func() error, err error) {
	s := script.New()
	child := Add(s, flags, nil, func(Child) { steps(s) })
	if err := s.Run(); s.Value(child.PID) == 0 {
		return 0, nil, err
	}
	return s.Value(child.PID), func() error {
		child.Await(s, func() {})
		return s.Err()
	}, nil
}

// Await waits until a child that s has forked in this process has left its memory. It calls slow ten times a second meanwhile.
func (c Child) Await(s *script.Script, slow func()) {
	const futexWait = 0
	sharing, timeout := s.Pointer(c.Sharing.Addr()), unix.NsecToTimespec(100e6)
	for atomic.LoadUint32((*uint32)(sharing)) != 0 {
		_, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(sharing), futexWait, 1, uintptr(unsafe.Pointer(&timeout)), 0, 0)
		if errno == unix.ETIMEDOUT {
			slow()
		}
	}
}

// Reap waits for a child to end.
func Reap(pid int) (status unix.WaitStatus) {
	for {
		if _, err := unix.Wait4(pid, &status, 0, nil); err != unix.EINTR {
			return status
		}
	}
}

// Doing explains the failure of a step that is not told apart from others.
func Doing(action string) script.Explain { return wire.StepOther.Doing(action) }

// ResetSignals gives every signal its default action and unblocks it.
func ResetSignals(s *script.Script) {
	signal, zero := s.Var(), s.Data(new(script.Sigaction))
	again := s.Here()
	s.Add(signal, 1)
	result := s.Try(unix.SYS_RT_SIGACTION, signal, zero, 0, script.SigsetBytes)
	s.If(result.FailedWith(unix.EINVAL).Not(), func() { s.FailIf(result.Failed(), Doing("reset signals")) }) // SIGKILL and SIGSTOP
	s.Jump(signal.IsNot(script.LastSignal), again)
	s.Call(Doing("reset signals"), unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, zero, 0, script.SigsetBytes)
}

// SetCapabilities makes mask the effective, permitted and inheritable sets.
func SetCapabilities(s *script.Script, mask uint32) {
	s.Call(Doing("set capabilities"), unix.SYS_CAPSET, &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3},
		&[2]unix.CapUserData{{Effective: mask, Permitted: mask, Inheritable: mask}})
}

// EmptyBoundingSet leaves only the capabilities of mask in it.
func EmptyBoundingSet(s *script.Script, mask uint32) {
	explain, capability, next := Doing("empty the bounding set"), s.Var(), 0
	for ; mask>>next != 0; next++ {
		if mask>>next&1 == 0 {
			s.Call(explain, unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, next)
		}
	}
	s.Set(capability, next-1)
	again := s.Here()
	s.Add(capability, 1)
	result := s.Try(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability)
	s.Jump(result.Is(0), again)
	// The kernel refuses the first number past those that it knows with EINVAL.
	s.FailIf(result.FailedWith(unix.EINVAL).Not(), explain)
	s.If(capability.Between(0, unix.CAP_SETFCAP), func() { s.FailIf(result.Failed(), explain) })
}

// LoadFilter loads a seccomp program.
func LoadFilter(s *script.Script, program []byte) {
	s.Call(LoadingFilter(), unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, SockFprog(program))
}

func LoadingFilter() script.Explain { return wire.StepSeccomp.Doing("load the seccomp filter") }

// SockFprog is the struct by which seccomp(2) takes a program.
func SockFprog(program []byte) script.Struct {
	return script.Struct{len(program) / unix.SizeofSockFilter, program}
}
