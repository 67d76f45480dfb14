package policy

import "golang.org/x/sys/unix"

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
	return allowList([]Rule{
		// The network namespace decides what these families reach.
		rule(Allow, "socket socketpair", is(0, unix.AF_UNIX)),
		rule(Allow, "socket", is(0, unix.AF_INET)),
		rule(Allow, "socket", is(0, unix.AF_INET6)),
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
			vmsplice remap_file_pages cachestat`),

		// With no capabilities, these only read the clock's state.
		rule(Allow, `adjtimex clock_adjtime`),
	})
}
