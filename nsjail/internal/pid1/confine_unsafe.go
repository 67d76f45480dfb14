package pid1

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
	"github.com/jail/jail/seccomp"
)

// runtimeSignals are what it takes to make a call on every thread: SIGURG to
// stop them, and the three that the C library reserves.
var runtimeSignals = []unix.Signal{unix.SIGURG, 32, 33, 34}

// ignoreSignals keeps the program from crashing PID 1 with a signal.
func ignoreSignals() {
	for signal := unix.Signal(1); signal <= script.LastSignal; signal++ {
		if !slices.Contains(runtimeSignals, signal) {
			script.SwapAction(signal, &script.Ignore)
		}
	}
	// To ignore SIGCHLD would lose the program's status; see wait(2). Its default does nothing.
	script.SwapAction(unix.SIGCHLD, &script.Sigaction{})
}

func forbidTracing() error {
	return os.NewSyscallError("forbid tracing PID 1", unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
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
	threads, _ := os.ReadDir("self/task")
	for _, thread := range threads {
		if id, _ := strconv.Atoi(thread.Name()); id >= seccomp.InitIDs {
			return fmt.Errorf("the sandbox's PID 1 has started %d threads or more, which is too many to protect; set Cmd.Launcher to a jail program", seccomp.InitIDs)
		}
	}
	list := script.New()
	steps.ReserveIDs(list)
	return list.Run()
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
	if unix.Stat("self/task", &stat) != nil {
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
		script.SwapAction(signal, &script.Ignore)
	}
	for _, filter := range filters {
		if err := seccomp.Confine(filter); err != nil {
			return wire.StepSeccomp.Wrap(err)
		}
	}
	return s.checkThreads()
}
