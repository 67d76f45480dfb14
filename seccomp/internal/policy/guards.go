package policy

import (
	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
)

// setIDRules close every way to create a set-id file or a file capability,
// which would outlive the sandbox in a writable share. mkdir is absent because
// the kernel drops these bits from its mode.
func setIDRules(refuse Action) []Rule {
	return []Rule{
		rule(refuse, "chmod fchmod creat mknod", anyBit(1, abi.SetID)),
		rule(refuse, "fchmodat fchmodat2 mknodat", anyBit(2, abi.SetID)),
		rule(refuse, "open", anyBit(1, abi.OpenCreates), anyBit(2, abi.SetID)),
		rule(refuse, "openat", anyBit(2, abi.OpenCreates), anyBit(3, abi.SetID)),
		// These take their mode or flags through memory, which a filter cannot read.
		rule(Fail(unix.ENOSYS), "openat2 clone3 io_uring_setup io_uring_enter io_uring_register"),
	}
}

// withoutSetID extends an allow-list, which already refuses user namespaces.
func withoutSetID(p Profile) Profile {
	p.Rules = append(setIDRules(Report), p.Rules...)
	return p
}

// setIDGuard allows everything else, and needs no listener.
func setIDGuard() Profile {
	refuse := Fail(unix.EPERM)
	// An unknown call may take a mode, as fchmodat2 did.
	return denyList(Fail(unix.ENOSYS), append(setIDRules(refuse),
		// Writing a file capability takes CAP_SETFCAP, which another user namespace grants.
		rule(refuse, "clone unshare", anyBit(0, unix.CLONE_NEWUSER)),
		rule(refuse, "setns", anyBit(1, unix.CLONE_NEWUSER)),
		rule(refuse, "setns", is(1, 0)), // any kind of namespace
	))
}

// nestedGuard is setIDGuard for a program that needs user namespaces. It
// could gain CAP_SETFCAP in one, so it may write no extended attribute.
func nestedGuard() Profile {
	noAttributes := rule(Fail(unix.EOPNOTSUPP), "setxattr lsetxattr fsetxattr setxattrat")
	return denyList(Fail(unix.ENOSYS), append(setIDRules(Fail(unix.EPERM)), noAttributes))
}

// hostGuard refuses what namespaces would otherwise have kept harmless. It
// includes the set-id guard, since every file then lands on the host.
func hostGuard() Profile {
	refuse := Fail(unix.EPERM)
	p := setIDGuard()
	p.Rules = append(p.Rules,
		rule(Fail(unix.EACCES), "socket"),
		// Unlike these two, a datagram pair can send to any socket on the host.
		rule(Allow, "socketpair", masked(1, socketType, unix.SOCK_STREAM)),
		rule(Allow, "socketpair", masked(1, socketType, unix.SOCK_SEQPACKET)),
		rule(Fail(unix.EACCES), "socketpair"),
		rule(refuse, "shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink"),
		// Landlock knows these two only from ABI 3 and ABI 6.
		rule(refuse, "truncate"),
		rule(refuse, "kill", is(0, 0xffffffff)),
		// A process may tune itself, but no other.
		rule(refuse, "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler", anyBit(0, 0xffffffff)),
		rule(Allow, "setpriority", is(0, unix.PRIO_PROCESS), is(1, 0)),
		rule(Allow, "ioprio_set", is(0, ioprioWhoProcess), is(1, 0)),
		rule(refuse, "setpriority ioprio_set"),
	)
	return p
}

const ioprioWhoProcess = 1
