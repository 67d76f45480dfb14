package limits

import (
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/nsjail/internal/wire"
)

// doWithout plans a run with no cgroup. cause is nil if that was asked for.
func doWithout(b *plan.Builder, cause error) error {
	b.Cgroup, b.Lacks = "none", []string{plan.MemoryController, plan.CPUController, plan.PidsController}
	if cause != nil {
		cause = fmt.Errorf("no usable cgroup: %w", cause)
	}
	return substitute(b, cause)
}

// substitute plans what stands in for the controllers that are lacking.
func substitute(b *plan.Builder, cause error) error {
	if cause != nil && b.RequireCgroup {
		return fmt.Errorf("--require cgroup: %w", cause)
	} else if cause != nil {
		b.Warn(cause.Error() + "; using substitute limits (--without cgroup silences this)")
	}
	// The sampler measures the scratch space and System V objects through these.
	b.Setup.SendStage, b.Setup.SendIPC = true, true
	substituteIn(&b.Spawn, b.HostLimits(), b.Lacks)
	if b.Setup.Bare && b.Spawn.MaxTasks > 0 {
		b.Spawn.OtherTasks = hostTasks(b.Identity.UID)
		b.Unconfine("--pids is counted together with the user's other processes")
	}
	if slices.Contains(b.Lacks, plan.MemoryController) && b.Limits.MemoryBytes > 0 {
		b.Unconfine("with no memory cgroup, --memory does not count pipes, sockets or other kernel memory, " +
			"nor shared memory that is neither resident in a process nor open in one")
	}
	return nil
}

// substituteIn has RLIMIT_NPROC stand in for the pids controller.
func substituteIn(spawn *wire.Spawn, limits plan.Limits, lacks []string) {
	if slices.Contains(lacks, plan.PidsController) {
		spawn.MaxTasks = limits.Pids
	}
}

// fallBack turns to the substitutes when the planned cgroup cannot be made.
func (l *Limiter) fallBack(p *plan.Plan, cause error) error {
	b := &plan.Builder{Plan: *p}
	b.Warnings, b.Unconfined = nil, nil
	err := doWithout(b, cause)
	l.Cgroup, l.Lacks, l.Warnings, l.Unconfined, l.substitutes = b.Cgroup, b.Lacks, b.Warnings, b.Unconfined, b.Spawn
	return err
}

// hostTasks counts a user's processes and threads, all of which RLIMIT_NPROC
// charges to a program that has no user namespace.
func hostTasks(uid int) (count int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		var stat unix.Stat_t
		if _, err := strconv.Atoi(entry.Name()); err == nil && unix.Stat("/proc/"+entry.Name()+"/task", &stat) == nil && int(stat.Uid) == uid {
			count += int(stat.Nlink) - 2
		}
	}
	return count
}

// Sample has the substitutes read the sandbox's /proc. It is needed only if a controller is lacking.
func (l *Limiter) Sample(proc procfs.Reader) {
	l.sampler = &sampler{Reader: proc, maxTasks: l.substitutes.MaxTasks}
	if slices.Contains(l.Lacks, plan.MemoryController) {
		l.sampler.maxBytes = l.limits.MemoryBytes
	}
}

// CountFiles has the sampler count the scratch files and System V objects that are made from now on.
func (l *Limiter) CountFiles(ready *wire.Ready, warn func(...string)) {
	held := &heldMemory{ready: ready, stage: deviceOf(ready.Stage), given: ScratchBytes(ready.Stage)}
	l.sampler.held, l.sampler.warn = held, warn
}

// Exempt leaves memory that the supervisor allocated out of the count, as a cgroup would.
func (l *Limiter) Exempt(bytes int64) { l.sampler.held.given += bytes }

// OnMemoryKill has the sampler tell of each process that it is about to kill, by its
// command's mark. It reports whether memory is sampled; if not, the kernel does the killing.
func (l *Limiter) OnMemoryKill(tell func(mark uint64)) bool {
	if l.sampler == nil || l.sampler.maxBytes == 0 {
		return false
	}
	l.sampler.killing = func(pid string) { tell(l.sampler.mark(pid)) }
	return true
}

func (l *Limiter) MemoryKills() (kills int64) {
	if l.sampler != nil {
		kills = l.sampler.memoryKills.Load()
	}
	if l.group != nil {
		counted, _ := l.group.Usage()
		kills += counted.OOMKills
	}
	return kills
}

func (l *Limiter) KillGroup() {
	if l.group != nil {
		_ = l.group.Kill()
	}
}
