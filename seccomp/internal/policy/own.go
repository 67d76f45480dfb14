package policy

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
)

// Own returns the filters that protect or confine jail's own processes and
// files, by the name of each one's program.
func Own() map[string]Profile {
	return map[string]Profile{
		"shield":            shield(),
		"ask-sysinfo":       denyList(Allow, []Rule{rule(Report, "sysinfo")}),
		"own-ids-only":      ownIDsOnly(),
		"init":              initProfile(),
		"scripted-init":     scriptedInitProfile(),
		"session-init":      sessionInitProfile(),
		"wasm-engine":       wasmEngine(),
		"no-reserving":      noReserving(),
		"gateway":           gateway(),
		"gvisor-init-guard": gvisorInitGuard(),
		"gvisor-stat-fix":   gvisorStatFix(),
	}
}

// signalCalls take a process or thread id as their first argument.
const signalCalls = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_open"

// refuseInitIDs refuses calls whose argument arg is one of PID 1's thread ids.
// Zero means the caller, and is allowed.
func refuseInitIDs(calls string, arg uint, when ...Test) []Rule {
	return []Rule{
		rule(Allow, calls, append([]Test{is(arg, 0)}, when...)...),
		rule(Fail(unix.EPERM), calls, append([]Test{masked(arg, ^uint32(abi.InitIDs-1), 0)}, when...)...),
	}
}

// shield is stacked with the program's profile, whatever that is. PID 1 has
// the program's user, which is all that the kernel asks of these calls.
func shield() Profile {
	const ioprioWhoUser = 3
	refuse := Fail(unix.EPERM)
	null := func(arg uint) Test { return Test{Arg: arg, Op: Equal} }
	return denyList(Allow, slices.Concat(
		[]Rule{rule(Allow, "prlimit64", null(2))}, // it only reads
		// A core limit of 0 is ignored where core_pattern is a pipe, and would hand
		// the program's memory to the host's handler. gpg and ssh-agent stop if they
		// cannot lower it, so the call succeeds and changes nothing.
		[]Rule{
			rule(Fail(0), "setrlimit", is(0, unix.RLIMIT_CORE)),
			rule(Fail(0), "prlimit64", is(0, 0), is(1, unix.RLIMIT_CORE), null(3)),
			rule(Fail(0), "prlimit64", anyBit(0, ^uint32(abi.InitIDs-1)), is(1, unix.RLIMIT_CORE), null(3)),
			rule(refuse, "prlimit64", is(1, unix.RLIMIT_CORE)), // success would leave the old value unwritten
		},
		refuseInitIDs("prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler", 0),
		// The forms that name a user or the group of PID 1 reach it too.
		[]Rule{
			rule(refuse, "setpriority", is(0, unix.PRIO_USER)),
			rule(refuse, "ioprio_set", is(0, ioprioWhoUser)),
			rule(refuse, "setpgid", is(1, 1)),
			// Its other threads ignore every signal. A profile may allow nested pid
			// namespaces, where a shell must be able to signal children with those ids.
			rule(refuse, signalCalls, is(0, 1)),
		},
		refuseInitIDs("setpriority ioprio_set", 1),
	))
}

// ownIDsOnly gives the errno of an ordinary machine, which tar, cp and fakeroot forgive.
func ownIDsOnly() Profile {
	const unchanged = 0xffffffff
	var rules []Rule
	for _, user := range []uint32{unchanged, abi.UserID} {
		for _, group := range []uint32{unchanged, abi.UserID} {
			rules = append(rules, rule(Allow, "chown lchown fchown", is(1, user), is(2, group)), rule(Allow, "fchownat", is(2, user), is(3, group)))
		}
	}
	return denyList(Allow, append(rules, rule(Fail(unix.EPERM), "chown lchown fchown fchownat")))
}

// initProfile is all that PID 1 needs once it has forked its one program. It
// can execute nothing and start no thread.
func initProfile() Profile {
	return Profile{
		Rules: []Rule{
			// The Go runtime, and the C library where there is cgo.
			rule(Allow, `brk mmap munmap mprotect madvise futex nanosleep clock_nanosleep clock_gettime sched_yield
				sched_getaffinity getpid gettid tgkill rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall
				epoll_create1 epoll_ctl epoll_pwait epoll_wait eventfd2 getrandom exit exit_group`),
			// Reaping, signalling and reporting.
			rule(Allow, `wait4 waitid kill pidfd_open pidfd_send_signal getpgid getrusage ppoll poll
				read write close dup3 fcntl recvmsg sendmsg fstatfs`),
			// Reading /proc, and removing the scratch folder of a run with no namespaces.
			rule(Allow, `openat openat2 fstat newfstatat getdents64 readlinkat lseek pread64 unlinkat fchmodat fchmodat2`),
			// Giving the caller's terminal its modes back.
			rule(Allow, "ioctl", is(1, unix.TCGETS)),
			rule(Allow, "ioctl", is(1, unix.TCSETS)),
			// Sockets for a published port.
			rule(Allow, "socket", is(0, unix.AF_INET), is(2, 0)),
			rule(Allow, "socket", is(0, unix.AF_INET6), is(2, 0)),
		},
		Unlisted: Fail(unix.EPERM),
		Unknown:  Fail(unix.ENOSYS),
	}
}

// scriptedInitProfile is the same for a PID 1 that has no Go runtime. It can map no memory and write no file.
func scriptedInitProfile() Profile {
	return Profile{
		Rules: []Rule{
			// Letting the program start; reaping, signalling and reporting.
			rule(Allow, `write futex dup3 close read recvmsg sendmsg ppoll restart_syscall
				wait4 kill getrusage clock_gettime fstatfs exit_group`),
			// Reading /proc while the sandbox is suspended.
			rule(Allow, "openat", is(2, unix.O_RDONLY|unix.O_CLOEXEC)),
			rule(Allow, "getdents64"),
			// Giving the caller's terminal its modes back.
			rule(Allow, "ioctl", is(1, unix.TCGETS)),
			rule(Allow, "ioctl", is(1, unix.TCSETS)),
		},
		Unlisted: Fail(unix.EPERM),
		Unknown:  Fail(unix.ENOSYS),
	}
}

// sessionInitProfile confines the PID 1 of a session with a built-in profile.
// Every command inherits it, so it allows what the default profile does, and
// lets each command's own filter have a listener, which then gets the refusals.
func sessionInitProfile() Profile {
	p := defaultProfile()
	p.Rules = slices.Concat(
		[]Rule{rule(Allow, "seccomp clone3")}, // clone3 starts a command in its cgroup
		refuseInitIDs(signalCalls, 0),         // the thread that forks is in the commands' Landlock domain
		p.Rules,
	)
	return p
}

// wasmEngine is stacked on the program's profile once the engine has started.
// WASI has no way to ask for any of this, so only a subverted engine would.
func wasmEngine() Profile {
	refuse := Fail(unix.EPERM)
	return denyList(Fail(unix.ENOSYS), []Rule{
		rule(Allow, "clone", anyBit(0, unix.CLONE_THREAD)),
		rule(Fail(unix.ENOSYS), "clone3"),
		rule(refuse, `clone fork vfork execve execveat socket socketpair bind listen connect
			ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd kcmp personality
			shmget semget msgget mq_open io_setup`),
	})
}

// noReserving is for a program that writes to the host's disk under a polled
// limit. Reserving space takes no time, so one call could fill the disk between
// two polls. The C library's posix_fallocate takes this errno to mean "write zeros".
func noReserving() Profile {
	const reserve, reserve64, zeroRange = 0x40305828, 0x4030582a, 0x40305839 // FS_IOC_RESVSP and its kin
	unsupported := Fail(unix.EOPNOTSUPP)
	return denyList(Allow, []Rule{
		rule(Allow, "fallocate", is(1, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE)),
		rule(unsupported, "fallocate"),
		rule(unsupported, "ioctl", is(1, reserve)),
		rule(unsupported, "ioctl", is(1, reserve64)),
		rule(unsupported, "ioctl", is(1, zeroRange)),
		rule(Fail(unix.ENOSYS), "io_uring_setup"),
		// A rule keeps a deleted file's space, with no descriptor or mapping to show for it.
		rule(unsupported, "landlock_create_ruleset"),
	})
}

// gateway allows what Go's runtime and network code call. There is no way to
// execute, fork, trace, change a file, or reach a Unix socket.
func gateway() Profile {
	return Profile{
		Rules: []Rule{
			// The Go runtime, and the C library where there is cgo.
			rule(Allow, `brk mmap munmap mprotect madvise futex rseq set_robust_list arch_prctl
				rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall sched_yield sched_getaffinity
				nanosleep clock_nanosleep clock_gettime gettimeofday getpid gettid getrandom uname
				epoll_create1 epoll_ctl epoll_pwait eventfd2 exit exit_group`),
			rule(Allow, "clone", anyBit(0, unix.CLONE_THREAD)),
			rule(Allow, "tgkill"), // prefix.OwnThreads keeps it from other processes
			// Descriptors, and the files that name resolution reads.
			rule(Allow, "read write writev pread64 splice pipe2 close fcntl openat fstat newfstatat"),
			rule(Allow, "socket", is(0, unix.AF_INET)),
			rule(Allow, "socket", is(0, unix.AF_INET6)),
			rule(Allow, "accept4 connect shutdown getsockname getpeername getsockopt setsockopt sendto recvfrom sendmsg recvmsg"),
		},
		Unlisted: Fail(unix.ENOSYS),
		Unknown:  Fail(unix.ENOSYS),
	}
}

// gvisorInitGuard refuses the calls that reach PID 1 under gVisor, although
// PID 1 is another user's.
func gvisorInitGuard() Profile {
	refuse := Fail(unix.EPERM)
	return Profile{Unlisted: Allow, Unknown: Allow, OneTable: true, Rules: []Rule{
		// The program is root to gVisor, which lets root aim a descriptor's SIGIO at any
		// process, and pick another signal for it. PID 1 blocks all but these two.
		rule(refuse, "fcntl", is(1, unix.F_SETSIG), is(2, uint32(unix.SIGKILL))),
		rule(refuse, "fcntl", is(1, unix.F_SETSIG), is(2, uint32(unix.SIGSTOP))),
		// Not every release of gVisor checks who makes these calls.
		rule(refuse, "setpriority", is(0, unix.PRIO_PROCESS), is(1, 1)),
		rule(refuse, "ioprio_set", is(0, ioprioWhoProcess), is(1, 1)),
		rule(refuse, "sched_setaffinity sched_setscheduler sched_setattr", is(0, 1)),
	}}
}

// gvisorStatFix stops a stat that has AT_NO_AUTOMOUNT, for a tracer to clear
// that flag. The event's message is the position of the flags argument.
func gvisorStatFix() Profile {
	trace := func(call string, flags uint) Rule {
		return rule(unix.SECCOMP_RET_TRACE|Action(flags), call, anyBit(flags, unix.AT_NO_AUTOMOUNT))
	}
	return Profile{Unlisted: Allow, Unknown: Allow, OneTable: true, Rules: []Rule{trace("statx", 2), trace("newfstatat", 3)}}
}
