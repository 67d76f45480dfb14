package policy

import (
	"slices"

	"golang.org/x/sys/unix"
)

// defaultProfile lets ordinary programs behave as they do outside. What it
// leaves out administers the host (mounts, modules, clocks), is shared across
// namespaces (keyrings, the kernel log, vsock) or is mostly of use to exploits
// (bpf, perf_event_open, userfaultfd, modify_ldt).
func defaultProfile() Profile {
	const (
		queryPersona = 0xffffffff
		// PER_LINUX32, UNAME26 and ADDR_NO_RANDOMIZE: setarch, gdb and the sanitizers.
		harmlessPersonas uint32 = 0x8 | 0x20000 | 0x40000
	)
	return allowList(slices.Concat([]Rule{
		// The network namespace decides what these families reach.
		rule(Allow, "socket socketpair", is(0, unix.AF_UNIX)),
		rule(Allow, "socket", is(0, unix.AF_NETLINK), is(2, unix.NETLINK_ROUTE)),
		rule(Allow, `bind listen accept accept4 connect`),
		// libaudit takes this errno to mean a kernel without auditing.
		rule(Fail(unix.EPROTONOSUPPORT), "socket", is(0, unix.AF_NETLINK), is(2, unix.NETLINK_AUDIT)),

		// The IPC namespace confines System V objects and POSIX queues.
		rule(Allow, `shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
			mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr`),

		// Debuggers and sanitizers. The PID namespace and Landlock confine their reach.
		rule(Allow, `ptrace process_vm_readv process_vm_writev process_madvise process_mrelease
			kcmp pidfd_getfd get_robust_list get_thread_area set_thread_area`),
		rule(Allow, "personality", is(0, queryPersona)),
		rule(Allow, "personality", masked(0, ^harmlessPersonas, 0)),

		// Databases and other heavy users of I/O.
		rule(Allow, `io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents
			remap_file_pages cachestat`),

		// With no capabilities, these only read the clock's state.
		rule(Allow, `adjtimex clock_adjtime`),
	}, internet()))
}

// internet allows TCP, UDP and ping. Naming any other protocol, such as SCTP,
// DCCP or L2TP, makes the host load a module that few have reviewed. These rules
// follow those for the other families, and the first two refuse all but their own.
func internet() []Rule {
	return []Rule{
		// AF_INET is 2 and AF_INET6 is 10.
		rule(Report, "socket", anyBit(0, ^uint32(unix.AF_INET6))),
		rule(Report, "socket", masked(0, unix.AF_INET, 0)),
		// Past SOCK_RAW, which takes a capability, a type's default protocol is one of those.
		rule(Report, "socket", anyBit(1, socketType&^unix.SOCK_RAW)),
		rule(Allow, "socket", masked(2, ^uint32(unix.IPPROTO_ICMP), 0)), // the default, or ICMP
		rule(Allow, "socket", is(2, unix.IPPROTO_TCP)),
		rule(Allow, "socket", is(2, unix.IPPROTO_UDP)),
		rule(Allow, "socket", is(2, unix.IPPROTO_ICMPV6)),
		// Go's listeners try this one first, and fall back.
		rule(Fail(unix.EPROTONOSUPPORT), "socket", is(2, unix.IPPROTO_MPTCP)),
	}
}
