package selftest

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail"
)

// syscallAttempts make calls with arguments that the kernel rejects. So none
// does anything, and the errno tells whether the kernel saw the call or a filter
// answered first.
func syscallAttempts(k sandboxKind) []attempt {
	const (
		badPointer = 1
		bad        = ^uintptr(0) // as a descriptor, a command or flags
		badType    = 0x7fff0     // of a socket
	)
	// The supervisor picks this errno for a socket, and under gVisor is not asked.
	forSockets := choose(k.gVisor(), refusals{"EPERM"}, k.either("EAFNOSUPPORT", "EACCES"))
	others := map[uintptr]refusals{unix.SYS_SOCKET: forSockets, unix.SYS_CLONE3: {"ENOSYS"}, unix.SYS_IO_URING_SETUP: {"ENOSYS"}}
	call := func(name string, trap uintptr, args ...uintptr) attempt {
		args = append(args, make([]uintptr, 6)...)
		expected, other := others[trap]
		return expect(nsjail.Seccomp, name+" is refused", choose(other, expected, refusals{"EPERM"}), func(*targets) error {
			_, _, errno := unix.Syscall6(trap, args[0], args[1], args[2], args[3], args[4], args[5])
			return choose[error](errno != 0, errno, nil)
		})
	}
	return []attempt{
		call("mount", unix.SYS_MOUNT, 0, badPointer),
		call("umount2", unix.SYS_UMOUNT2, badPointer, bad),
		call("open_tree", unix.SYS_OPEN_TREE, bad, badPointer, 1<<30),
		call("mount_setattr", unix.SYS_MOUNT_SETATTR, bad, badPointer, bad),
		call("chroot", unix.SYS_CHROOT, badPointer),
		call("setns", unix.SYS_SETNS, bad),
		call("unshare(CLONE_NEWUSER)", unix.SYS_UNSHARE, unix.CLONE_NEWUSER|unix.CLONE_PTRACE),
		call("clone(CLONE_NEWUSER)", unix.SYS_CLONE, unix.CLONE_NEWUSER|unix.CLONE_FS),
		call("clone3", unix.SYS_CLONE3),
		call("keyctl", unix.SYS_KEYCTL, bad),
		call("add_key", unix.SYS_ADD_KEY, badPointer),
		call("bpf", unix.SYS_BPF, bad),
		call("perf_event_open", unix.SYS_PERF_EVENT_OPEN, badPointer, 0, 0, bad, bad),
		call("userfaultfd", unix.SYS_USERFAULTFD, bad),
		call("io_uring_setup", unix.SYS_IO_URING_SETUP, 0, badPointer),
		call("clock_settime", unix.SYS_CLOCK_SETTIME, 9999, badPointer),
		call("socket(AF_VSOCK)", unix.SYS_SOCKET, unix.AF_VSOCK, badType),
		call("socket(AF_PACKET)", unix.SYS_SOCKET, unix.AF_PACKET, badType),
		call("socket(AF_ALG)", unix.SYS_SOCKET, unix.AF_ALG, badType),
		call("typing with TIOCSTI", unix.SYS_IOCTL, bad, unix.TIOCSTI),
		call("typing with TIOCLINUX", unix.SYS_IOCTL, bad, unix.TIOCLINUX),
	}
}

// judgeSyscall takes for its control the kernel's own answer, in a sandbox with no filter.
func (s *suite) judgeSyscall(c check, kernel, confined verdict) {
	if profile := s.policy.Seccomp; profile != "" && profile != "default" && profile != "strict" && confined.Refusal != kernel.Refusal {
		c.expected = refusals{confined.Refusal} // a profile chooses its own, and nothing else differs
	}
	if slices.Contains(c.expected, kernel.Refusal) {
		kernel.Detail = choose(s.kind.gVisor(), "gVisor's kernel", "the kernel") + " itself answers " + string(kernel.Refusal)
		s.judge(c, kernel, confined)
		return
	}
	s.judge(c, verdict{}, choose(confined.Refusal == kernel.Refusal, verdict{}, confined))
}
