package profile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jail/jail/seccomp/internal/abi"
	"github.com/jail/jail/seccomp/textfile"
)

// foreignCalls exist only on architectures that the sandbox does not run on.
const foreignCalls = `
	_llseek _newselect arm_fadvise64_64 arm_sync_file_range bdflush break breakpoint cachectl cacheflush
	chown32 clock_adjtime64 clock_getres_time64 clock_gettime64 clock_nanosleep_time64 clock_settime64
	execv fadvise64_64 fchown32 fcntl64 fstat64 fstatat64 fstatfs64 ftime ftruncate64 futex_time64
	get_tls getdomainname getegid32 geteuid32 getgid32 getgroups32 getpagesize getresgid32 getresuid32
	getuid32 gtty idle io_pgetevents_time64 ipc kern_features lchown32 lock lstat64 memory_ordering
	mmap2 mpx mq_timedreceive_time64 mq_timedsend_time64 multiplexer nice oldfstat oldlstat oldolduname
	oldstat olduname oldwait4 pciconfig_iobase pciconfig_read pciconfig_write perfctr ppoll_time64 prof
	profil pselect6_time64 readdir recv recvmmsg_time64 riscv_flush_icache riscv_hwprobe
	rt_sigtimedwait_time64 rtas s390_guarded_storage s390_pci_mmio_read s390_pci_mmio_write
	s390_runtime_instr s390_sthyi sched_get_affinity sched_rr_get_interval_time64 sched_set_affinity
	semtimedop_time64 send sendfile64 set_tls setfsgid32 setfsuid32 setgid32 setgroups32 setregid32
	setresgid32 setresuid32 setreuid32 setuid32 sgetmask sigaction signal sigpending sigprocmask
	sigreturn sigsuspend socketcall spu_create spu_run ssetmask stat64 statfs64 stime stty subpage_prot
	swapcontext switch_endian sync_file_range2 sys_debug_setcontext syscall sysmips timer_gettime64
	timer_settime64 timerfd timerfd_gettime64 timerfd_settime64 truncate64 ugetrlimit ulimit umount
	usr26 usr32 utimensat_time64 utrap_install vm86 vm86old waitpid`

// callNames returns the name of every known call on any architecture.
func callNames() []string {
	names := strings.Fields(foreignCalls)
	for number := range abi.Calls {
		if name := abi.AMD64.Name(number); name != "" { // amd64 has every call of arm64
			names = append(names, name)
		}
	}
	return names
}

// known refuses a word that is not valid, and suggests the nearest that is.
func known(kind, word string, valid []string) error {
	if slices.Contains(valid, word) {
		return nil
	}
	word = word[:min(len(word), 64)]
	// The constants' shared prefixes would make ALLOW nearer to SCMP_ACT_LOG.
	plain := strings.NewReplacer("scmp_act_", "", "scmp_cmp_", "", "scmp_arch_", "")
	away := func(s string) int {
		return textfile.EditDistance(plain.Replace(strings.ToLower(word)), plain.Replace(strings.ToLower(s)))
	}
	nearest := slices.MinFunc(slices.Sorted(slices.Values(valid)), func(a, b string) int { return away(a) - away(b) })
	return fmt.Errorf("unknown %s %q; did you mean %q?", kind, word, nearest)
}
