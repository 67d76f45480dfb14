package pid1

import (
	"fmt"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/seccomp"
)

// PID 1 has the program's user, so the kernel lets the program set its limits
// and priorities through the id of any of its threads. A filter can refuse only
// ids that it knows. So every thread that PID 1 will ever need is made first,
// with an id below seccomp.InitIDs, and the program's ids start there.

// spareThreads is how many idle threads the runtime is left with; it never
// frees one. Besides the loop's own it needs at most five at once: one for each
// of two processors, the poller, and two goroutines in a system call.
const spareThreads = 7

// reserveThreads makes the runtime's threads, and uses up the ids that are left below the program's.
func (r *room) reserveThreads() error {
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
	if r.threads = ownTasks(); r.Bare {
		return nil
	}
	for _, id := range numbersIn("/proc/self/task") {
		if id >= seccomp.InitIDs {
			return fmt.Errorf("the sandbox's PID 1 has started %d threads or more, which is too many to protect; set Cmd.Launcher to a jail program", seccomp.InitIDs)
		}
	}
	if setSysctl("kernel/ns_last_pid", seccomp.InitIDs-1) == nil {
		return nil
	}
	// That file needs CONFIG_CHECKPOINT_RESTORE.
	for pid := 0; pid < seccomp.InitIDs-1; {
		var child fork.Checklist
		child.Exit()
		var err error
		if pid, err = child.Start(0); err != nil {
			return err
		}
		fork.Reap(pid)
	}
	return nil
}

// checkThreads fails if PID 1 has a thread that the program's filter does not know.
func (r *room) checkThreads() error {
	if now := ownTasks(); now > r.threads {
		return fmt.Errorf("the sandbox's PID 1 went from %d threads to %d, and cannot protect the new ones", r.threads, now)
	}
	return nil
}

// ownTasks counts PID 1's threads.
func ownTasks() int {
	var stat unix.Stat_t
	if unix.Stat("/proc/self/task", &stat) != nil {
		return 0
	}
	return int(stat.Nlink) - 2
}
