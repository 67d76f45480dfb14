// Package limits enforces and measures a sandbox's memory, processors, processes
// and disk: with a cgroup where there is one, and by polling for whatever that lacks.
package limits

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cgroup"
	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A Limiter holds a sandbox, or one command of a session, to its limits.
type Limiter struct {
	// Cgroup and Lacks are the plan's, unless its cgroup could not be made. Warnings and Unconfined then say so.
	Cgroup                      string
	Lacks, Warnings, Unconfined []string

	limits plan.Limits
	// substitutes has the fields of a spawn that stand in for controllers.
	substitutes wire.Spawn
	// affinity is nil if the program gets all our processors. claims holds the locks that say so.
	affinity *unix.CPUSet
	claims   *os.File
	group    *cgroup.Group
	sampler  *sampler
	sweeping sync.WaitGroup
	// In a session, pool has the commands' groups. On v2, enclosure holds PID 1 beside group.
	pool      *groupPool
	enclosure *cgroup.Group
}

// Choose decides how a plan's limits will be enforced. find is [cgroup.Find] or [cgroup.Probe].
func Choose(b *plan.Builder, find func() (*cgroup.Parent, error)) error {
	if b.NoCgroup {
		return doWithout(b, nil)
	}
	parent, err := find()
	if err != nil {
		return doWithout(b, err)
	}
	b.Cgroup, b.Lacks = parent.Version(), parent.Lacks()
	if len(b.Lacks) > 0 {
		return substitute(b, fmt.Errorf("the cgroup lacks the %s controller; delegate it (jailctl doctor says how)", strings.Join(b.Lacks, " and ")))
	}
	return nil
}

// New makes the plan's cgroup, if it has one, for the program to be born in.
func New(p *plan.Plan) (*Limiter, error) {
	l := &Limiter{Cgroup: p.Cgroup, Lacks: p.Lacks, limits: p.HostLimits(), substitutes: p.Spawn}
	// A session's commands come and go, so with a quota on them all, each claims its own.
	if !p.Resident || slices.Contains(p.Lacks, plan.CPUController) {
		l.claimProcessors(nil)
	}
	if p.Cgroup == "none" {
		return l, nil
	}
	parent, err := cgroup.Find()
	if err == nil {
		l.group, err = parent.Create(p.ID, groupLimits(l.limits))
	}
	if err != nil {
		return l, l.fallBack(p, err)
	}
	return l, nil
}

// Sweep has the cgroups that killed runs left behind removed in the background, if there are any.
func (l *Limiter) Sweep() {
	if l.group == nil {
		return
	}
	if parent, _ := cgroup.Find(); parent.NeedsSweep() {
		l.sweeping.Go(parent.Sweep)
	}
}

func groupLimits(limits plan.Limits) cgroup.Limits {
	return cgroup.Limits{MemoryBytes: limits.MemoryBytes, CPUs: limits.CPUs, Pids: limits.Pids}
}

// Admit puts in a spawn the substitutes, and the ways into the cgroup, which the caller must close.
func (l *Limiter) Admit(spawn *wire.Spawn) (err error) {
	spawn.MaxTasks, spawn.OtherTasks, spawn.Affinity = l.substitutes.MaxTasks, l.substitutes.OtherTasks, l.affinity
	if l.group == nil {
		return nil
	}
	dir, joins := l.group.Entry()
	if dir >= 0 {
		if spawn.CgroupDir, err = descriptor.Duplicate(dir); err != nil {
			return err
		}
	}
	for _, join := range joins {
		file, err := descriptor.Duplicate(join)
		if err != nil {
			return err
		}
		spawn.CgroupJoins = append(spawn.CgroupJoins, file)
	}
	return nil
}

// NeedsPolling reports whether a limit is one that the kernel does not keep.
func (l *Limiter) NeedsPolling() bool { return l.sampler != nil || l.limits.CPUTime > 0 }

// Usage combines what PID 1, the sampler and the cgroup saw. No poll may be under way in another goroutine.
func (l *Limiter) Usage(exited *wire.Exited) sandbox.Usage {
	used := sandbox.Usage{CPUTime: exited.CPUTime, PeakBytes: exited.LargestBytes}
	if l.sampler != nil {
		used = l.sampler.usage(exited)
	}
	if l.group == nil {
		return used
	}
	if counted, err := l.group.Usage(); err == nil {
		used.CPUTime, used.PeakBytes = counted.CPUTime, cmp.Or(counted.PeakMemoryBytes, used.PeakBytes)
		used.MemoryKills += counted.OOMKills
		used.PidsHit = used.PidsHit || counted.PidsRefused > 0
	}
	return used
}

// Close removes the cgroup. The next run sweeps what this one cannot remove.
func (l *Limiter) Close() {
	wire.CloseAll(l.claims)
	if l.pool != nil {
		l.pool.close()
	}
	for _, group := range []*cgroup.Group{l.group, l.enclosure} {
		if group != nil {
			_ = group.Remove()
		}
	}
	l.sweeping.Wait()
}
