package pid1

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/seccomp"
)

// runtimeSignals are what it takes to make a call on every thread: SIGURG to
// stop them, and the three that the C library reserves.
var runtimeSignals = []unix.Signal{unix.SIGURG, 32, 33, 34}

// ignoreSignalsAndTracers keeps the program from tracing PID 1 or crashing it with a signal.
func ignoreSignalsAndTracers() error {
	for signal := unix.Signal(1); signal <= fork.LastSignal; signal++ {
		if !slices.Contains(runtimeSignals, signal) {
			fork.SwapAction(signal, fork.Ignore)
		}
	}
	// To ignore SIGCHLD would lose the program's status; see wait(2). Its default does nothing.
	fork.SwapAction(unix.SIGCHLD, fork.Sigaction{})
	return forbidTracing()
}

func forbidTracing() error {
	return os.NewSyscallError("forbid tracing PID 1", unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

// quotaShare divides each per-user quota. Linux charges what is used in a user
// namespace to its owner too, so a sandbox with all of one could starve its caller.
const quotaShare = 4

// limitInotify sets the user namespace's own limits, and reports whether it could.
func limitInotify() bool {
	for _, kind := range []string{"instances", "watches"} {
		text, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_" + kind)
		whole, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil || setSysctl("user/max_inotify_"+kind, max(whole/quotaShare, 1)) != nil {
			return false
		}
	}
	return true
}

// limitInherited sets, on PID 1, the limits that are the same for every program.
func limitInherited() error {
	// Linux ignores RLIMIT_CORE=0 when core_pattern is a pipe, but treats 1 as
	// "do not dump". This keeps the program's memory from the host's handler.
	limits := map[int]unix.Rlimit{unix.RLIMIT_CORE: lowered(unix.RLIMIT_CORE, 1, 1)}
	for _, resource := range []int{unix.RLIMIT_SIGPENDING, unix.RLIMIT_MSGQUEUE} {
		var whole unix.Rlimit
		if err := unix.Getrlimit(resource, &whole); err != nil {
			return os.NewSyscallError("read a resource limit", err)
		} else if whole.Cur != unix.RLIM_INFINITY {
			limits[resource] = unix.Rlimit{Cur: whole.Cur / quotaShare, Max: whole.Cur / quotaShare}
		}
	}
	for resource, limit := range limits {
		if err := unix.Setrlimit(resource, &limit); err != nil {
			return os.NewSyscallError("set a resource limit", err)
		}
	}
	return nil
}

// setSysctl is only for settings that belong to one of the sandbox's namespaces.
func setSysctl(name string, value int) error {
	fd, err := unix.Open("/proc/sys/"+name, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(strconv.Itoa(value)))
	return err
}

// spareThreads is how many idle threads the runtime is left with; it never
// frees one. Besides the loop's own it needs at most five at once: one for each
// of two processors, the poller, and two goroutines in a system call.
const spareThreads = 7

// reserveThreads makes every thread that PID 1 will ever need, with ids below
// seccomp.InitIDs, and has the program's ids start there. PID 1 has the program's
// user, so the program could set its limits and priorities through the id of any
// of its threads, and a filter can refuse only ids that it knows.
func (s *sandbox) reserveThreads() error {
	var locked, released sync.WaitGroup
	locked.Add(spareThreads)
	for range spareThreads {
		released.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	released.Wait()
	// This stops the world, which waits for any thread that is still being started.
	runtime.ReadMemStats(new(runtime.MemStats))
	s.threads = countThreads()
	if s.Bare {
		return nil
	}
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		if id, _ := strconv.Atoi(thread.Name()); id >= seccomp.InitIDs {
			return fmt.Errorf("the sandbox's PID 1 has started %d threads or more, which is too many to protect; set Cmd.Launcher to a jail program", seccomp.InitIDs)
		}
	}
	if setSysctl("kernel/ns_last_pid", seccomp.InitIDs-1) != nil { // it needs CONFIG_CHECKPOINT_RESTORE
		return useUpIDs()
	}
	return nil
}

// checkThreads fails if PID 1 has a thread that the program's filter does not know.
func (s *sandbox) checkThreads() error {
	if now := countThreads(); now > s.threads {
		return fmt.Errorf("the sandbox's PID 1 went from %d threads to %d, and cannot protect the new ones", s.threads, now)
	}
	return nil
}

func countThreads() int {
	var stat unix.Stat_t
	if unix.Stat("/proc/self/task", &stat) != nil {
		return 0
	}
	return int(stat.Nlink) - 2
}

// noCapabilities is global so that it stays where it is while psx holds its address.
var noCapabilities = struct {
	header unix.CapUserHeader
	data   [2]unix.CapUserData
}{header: unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}}

// confine leaves every thread of PID 1 with no more than the program has, under
// its filters, and ignoring every signal. No program may run before it returns.
func (s *sandbox) confine(filters [][]byte) error {
	var calls [][4]uintptr
	if id := uintptr(s.ID); s.RemapRoot {
		calls = [][4]uintptr{{unix.SYS_SETGROUPS}, {unix.SYS_SETRESGID, id, id, id}, {unix.SYS_SETRESUID, id, id, id}}
	}
	calls = append(calls, [4]uintptr{
		unix.SYS_CAPSET, uintptr(unsafe.Pointer(&noCapabilities.header)), uintptr(unsafe.Pointer(&noCapabilities.data)),
	})
	if len(filters) == 0 {
		calls = append(calls, [4]uintptr{unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1}) // which loading a filter would do
	}
	for _, call := range calls {
		// prctl wants its spare arguments zero, and with cgo Syscall3 leaves them unset.
		if _, _, errno := psx.Syscall6(call[0], call[1], call[2], call[3], 0, 0, 0); errno != 0 {
			return os.NewSyscallError("drop PID 1's privileges", errno)
		}
		// A change of identity resets the dumpable flag to the host's fs.suid_dumpable.
		if err := forbidTracing(); err != nil {
			return err
		}
	}
	for _, signal := range runtimeSignals {
		fork.SwapAction(signal, fork.Ignore)
	}
	for _, filter := range filters {
		if err := seccomp.Confine(filter); err != nil {
			return wire.StepSeccomp.Wrap(err)
		}
	}
	return s.checkThreads()
}
