package egress

import (
	"os"
	"path/filepath"
	"syscall"

	golandlock "github.com/landlock-lsm/go-landlock/landlock"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/wire"
)

// confine leaves the gateway with its sockets, the means to make more, and
// the files that name resolution reads. It parses what a hostile program sends,
// so it must have read the caller's settings and certificates by now.
func confine(config *wire.Gateway) error {
	os.Clearenv()
	if err := os.Chdir("/"); err != nil {
		return err
	}
	if id := config.StrangerID; id != 0 {
		for _, err := range []error{syscall.Setgroups(nil), syscall.Setresgid(id, id, id), syscall.Setresuid(id, id, id)} {
			if err != nil {
				return os.NewSyscallError("stop being root", err)
			}
		}
	}
	if config.Landlock {
		if _, err := landlock.ABI(); err != nil {
			return err
		}
		rules := []golandlock.Rule{golandlock.ROFiles("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf").IgnoreIfMissing()}
		// A network manager replaces its file when the network changes.
		if managed, err := filepath.EvalSymlinks("/etc/resolv.conf"); err == nil && filepath.Dir(filepath.Dir(managed)) != "/" {
			rules = append(rules, golandlock.RODirs(filepath.Dir(managed)))
		}
		if err := golandlock.V5.BestEffort().RestrictPaths(rules...); err != nil {
			return err
		}
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return os.NewSyscallError("forbid tracing", err)
	}
	if config.Seccomp {
		return loadFilter(filter())
	}
	return nil
}

// filter allows what Go's runtime and network code call, and fails the rest
// with ENOSYS. There is no way to execute, fork, trace, signal another
// process, change a file, or reach a Unix socket.
func filter() []unix.SockFilter {
	const (
		load   = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		equals = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		hasBit = unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K
		// Offsets in struct seccomp_data.
		number, architecture, firstArgument = 0, 4, 16
	)
	allow := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}
	deny := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}
	program := []unix.SockFilter{{Code: load, K: architecture}, {Code: equals, K: auditArch, Jt: 1}, deny, {Code: load, K: number}}

	// only allows a call if its first argument passes one of the tests.
	only := func(call uint32, test uint16, values ...uint32) {
		program = append(program, unix.SockFilter{Code: equals, K: call, Jf: uint8(len(values) + 3)}, unix.SockFilter{Code: load, K: firstArgument})
		for i, value := range values {
			program = append(program, unix.SockFilter{Code: test, K: value, Jt: uint8(len(values) - i)})
		}
		program = append(program, deny, allow)
	}
	only(unix.SYS_SOCKET, equals, unix.AF_INET, unix.AF_INET6)
	only(unix.SYS_CLONE, hasBit, unix.CLONE_THREAD)
	only(unix.SYS_TGKILL, equals, uint32(os.Getpid()))

	calls := append(archCalls(),
		unix.SYS_READ, unix.SYS_WRITE, unix.SYS_SPLICE, unix.SYS_EPOLL_PWAIT, unix.SYS_FUTEX, unix.SYS_NANOSLEEP, unix.SYS_WRITEV,
		unix.SYS_ACCEPT4, unix.SYS_CONNECT, unix.SYS_SHUTDOWN, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME, unix.SYS_GETSOCKOPT,
		unix.SYS_SETSOCKOPT, unix.SYS_SENDTO, unix.SYS_RECVFROM, unix.SYS_SENDMSG, unix.SYS_RECVMSG,
		unix.SYS_OPENAT, unix.SYS_FSTAT, unix.SYS_NEWFSTATAT, unix.SYS_PREAD64, unix.SYS_CLOSE, unix.SYS_FCNTL, unix.SYS_PIPE2,
		unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, unix.SYS_EVENTFD2,
		unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_MADVISE, unix.SYS_BRK, unix.SYS_RSEQ, unix.SYS_SET_ROBUST_LIST,
		unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK, unix.SYS_RESTART_SYSCALL,
		unix.SYS_SCHED_YIELD, unix.SYS_SCHED_GETAFFINITY, unix.SYS_CLOCK_GETTIME, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_GETTIMEOFDAY,
		unix.SYS_GETPID, unix.SYS_GETTID, unix.SYS_GETRANDOM, unix.SYS_UNAME, unix.SYS_EXIT, unix.SYS_EXIT_GROUP)
	for i, call := range calls {
		program = append(program, unix.SockFilter{Code: equals, K: call, Jt: uint8(len(calls) - i)})
	}
	return append(program, deny, allow)
}
