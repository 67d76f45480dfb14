package policy

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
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
	return allowList([]Rule{
		// The network namespace decides what these families reach.
		rule(Allow, "socket socketpair", is(0, unix.AF_UNIX)),
		rule(Allow, "socket", is(0, unix.AF_NETLINK), is(2, unix.NETLINK_ROUTE)),
		rule(Allow, "socket", is(0, unix.AF_NETLINK), is(2, unix.NETLINK_SOCK_DIAG)), // ss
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

		// TCP, UDP and ping. Naming any other protocol, such as SCTP, DCCP or L2TP,
		// makes the host load a module that few have reviewed. These rules must follow
		// those for the other families: the first two refuse all but AF_INET (2) and AF_INET6 (10).
		rule(Report, "socket", anyBit(0, ^uint32(unix.AF_INET6))),
		rule(Report, "socket", masked(0, unix.AF_INET, 0)),
		// Past SOCK_RAW, which takes a capability, a type's default protocol is one such as SCTP.
		rule(Report, "socket", anyBit(1, socketType&^unix.SOCK_RAW)),
		rule(Allow, "socket", masked(2, ^uint32(unix.IPPROTO_ICMP), 0)), // the default, or ICMP
		rule(Allow, "socket", is(2, unix.IPPROTO_TCP)),
		rule(Allow, "socket", is(2, unix.IPPROTO_UDP)),
		rule(Allow, "socket", is(2, unix.IPPROTO_ICMPV6)),
		// Go's listeners try this one first, and fall back.
		rule(Fail(unix.EPROTONOSUPPORT), "socket", is(2, unix.IPPROTO_MPTCP)),
	})
}

// strictProfile is computation and files only.
func strictProfile() Profile {
	return allowList([]Rule{
		// Node, Rust and asyncio make their pipes with socketpair. A datagram
		// pair is left out, since it can send to any other socket.
		rule(Allow, "socketpair", is(0, unix.AF_UNIX), masked(1, socketType, unix.SOCK_STREAM)),
		rule(Allow, "socketpair", is(0, unix.AF_UNIX), masked(1, socketType, unix.SOCK_SEQPACKET)),
		// glibc looks for nscd like this at every lookup of a user.
		rule(Fail(unix.EAFNOSUPPORT), "socket",
			is(0, unix.AF_UNIX), is(1, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)),
	})
}

// allowList refuses and reports whatever neither the common rules nor more list.
func allowList(more []Rule) Profile {
	return Profile{
		Rules:    slices.Concat(exceptions(), probes(), computation(), files(), more),
		Unlisted: Report,
		Unknown:  Fail(unix.ENOSYS),
	}
}

// NoSecondListener keeps a reported call refused. The newest filter's listener
// gets a notification and may let the call through, and the kernel refuses a
// second listener (with this errno) only for as long as ours is open.
func NoSecondListener() Rule {
	return rule(Fail(unix.EBUSY), "seccomp",
		is(0, unix.SECCOMP_SET_MODE_FILTER), anyBit(1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER))
}

// exceptions are the dangerous uses of calls that are otherwise allowed.
func exceptions() []Rule {
	return []Rule{
		// A new user namespace grants capabilities, and with them much of the kernel.
		rule(Report, "clone", anyBit(0, abi.CloneNamespaces)),
		rule(Report, "unshare", anyBit(0, abi.UnshareNamespaces)),
		// These type into a terminal.
		rule(Report, "ioctl", is(1, unix.TIOCSTI)),
		rule(Report, "ioctl", is(1, unix.TIOCLINUX)),
		// These make the host load a line discipline, or a protocol on top of TCP.
		// OpenSSL tries the latter for kernel TLS, and takes this errno to mean none.
		rule(Report, "ioctl", is(1, unix.TIOCSETD)),
		rule(Fail(unix.ENOENT), "setsockopt", is(1, unix.SOL_TCP), is(2, unix.TCP_ULP)),
		NoSecondListener(),
	}
}

// probes are calls that ordinary programs try and then do without. They look
// absent from the kernel, and are not reported.
func probes() []Rule {
	absent := Fail(unix.ENOSYS)
	return []Rule{
		// A filter can see neither clone3's flags nor what a ring is asked to do.
		rule(absent, `clone3 io_uring_setup io_uring_enter io_uring_register`),
		// Moving pages between NUMA nodes, which can name another process.
		rule(absent, `migrate_pages move_pages`),
		// libmount, libsystemd and libselinux fall back to /proc.
		rule(absent, `name_to_handle_at statmount listmount listns
			lsm_get_self_attr lsm_set_self_attr lsm_list_modules`),
		// Key stores fall back to mlock.
		rule(absent, `memfd_secret`),
		// It pins pages that no limit counts. Its users fall back to write.
		rule(absent, `vmsplice`),
	}
}

func computation() []Rule {
	return []Rule{
		// Memory.
		rule(Allow, `brk mmap munmap mremap mprotect madvise msync mincore mseal membarrier
			mlock mlock2 munlock mlockall munlockall pkey_alloc pkey_free pkey_mprotect map_shadow_stack`),
		// The process's own NUMA policy: libnuma, OpenBLAS, the JVM.
		rule(Allow, `mbind get_mempolicy set_mempolicy set_mempolicy_home_node`),
		// Processes.
		rule(Allow, `clone fork vfork unshare execve execveat exit exit_group wait4 waitid pidfd_open
			getpid getppid gettid getpgid setpgid getpgrp getsid setsid prctl arch_prctl`),
		// Threads.
		rule(Allow, `futex futex_wait futex_waitv futex_wake futex_requeue set_tid_address
			set_robust_list rseq rseq_slice_yield`),
		// Signals.
		rule(Allow, `kill tkill tgkill pidfd_send_signal pause sigaltstack signalfd signalfd4 restart_syscall
			rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait
			rt_sigqueueinfo rt_tgsigqueueinfo`),
		// Scheduling and resources.
		rule(Allow, `sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_setparam
			sched_getscheduler sched_setscheduler sched_getattr sched_setattr sched_rr_get_interval
			sched_get_priority_max sched_get_priority_min getpriority setpriority ioprio_get ioprio_set
			getrlimit setrlimit prlimit64 getrusage times getcpu sysinfo uname getrandom`),
		// Clocks and timers.
		rule(Allow, `time gettimeofday clock_gettime clock_getres nanosleep clock_nanosleep alarm
			getitimer setitimer timer_create timer_delete timer_gettime timer_settime timer_getoverrun
			timerfd_create timerfd_gettime timerfd_settime`),
		// Identity. With no capabilities, the setters can gain nothing.
		rule(Allow, `getuid geteuid getresuid getgid getegid getresgid getgroups capget
			setuid setreuid setresuid setfsuid setgid setregid setresgid setfsgid setgroups capset`),
		// A program may confine itself further.
		rule(Allow, `seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self`),
		// The kernel injects these when the host traces a program.
		rule(Allow, `uprobe uretprobe`),
	}
}

// files leaves the question of which files to the mounts and to Landlock.
func files() []Rule {
	return []Rule{
		// Descriptors.
		rule(Allow, `open openat openat2 creat close close_range dup dup2 dup3 fcntl ioctl flock
			pipe pipe2 eventfd eventfd2 memfd_create`),
		// Contents.
		rule(Allow, `read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek
			sendfile splice tee copy_file_range truncate ftruncate fallocate fadvise64 readahead
			sync syncfs fsync fdatasync sync_file_range`),
		// Names.
		rule(Allow, `getcwd chdir fchdir getdents getdents64 mkdir mkdirat rmdir mknod mknodat
			link linkat symlink symlinkat readlink readlinkat unlink unlinkat rename renameat renameat2`),
		// Attributes.
		rule(Allow, `stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 umask
			chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat utimensat
			getxattr lgetxattr fgetxattr getxattrat setxattr lsetxattr fsetxattr setxattrat
			listxattr llistxattr flistxattr listxattrat removexattr lremovexattr fremovexattr removexattrat
			file_getattr file_setattr`),
		// Waiting.
		rule(Allow, `poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait
			epoll_pwait epoll_pwait2 inotify_init inotify_init1 inotify_add_watch inotify_rm_watch`),
		// Sockets that are already connected: a pair, or a standard stream.
		rule(Allow, `sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg shutdown
			getsockname getpeername getsockopt setsockopt`),
	}
}
