package cgroup

import (
	"errors"
	"fmt"
	"math"
	"strconv"

	"golang.org/x/sys/unix"
)

// Limits bound a group's processes together. 0 lifts a limit.
type Limits struct {
	MemoryBytes int64   // memory and swap together
	CPUs        float64 // CPU seconds a second, at least 0.001
	Pids        int     // processes and threads
}

// The kernel's bounds. Larger limits are lowered to these, which no group can reach.
const (
	maxPids       = 1 << 22
	maxCPUs       = 1 << 20
	minQuota      = 1_000 // microseconds
	defaultPeriod = 100_000
	maxPeriod     = 1_000_000
)

func (l Limits) check() error {
	switch {
	case l.MemoryBytes < 0 || l.Pids < 0:
		return errors.New("a memory or process limit is negative; use 0 to lift one")
	case l.CPUs != 0 && !(l.CPUs >= float64(minQuota)/maxPeriod): // NaN too
		return fmt.Errorf("the kernel cannot limit to %v CPUs; use at least 0.001, or 0 to lift the limit", l.CPUs)
	}
	return nil
}

// bandwidth expresses cpus as microseconds of quota in each period.
func bandwidth(cpus float64) (quota, period int64) {
	period = defaultPeriod
	if cpus*defaultPeriod < minQuota {
		period = maxPeriod
	}
	return int64(math.Round(min(cpus, maxCPUs) * float64(period))), period
}

func (g *Group) limit(l Limits) error {
	if f, ok := g.parent.with(memory); ok && l.MemoryBytes > 0 {
		if err := g.limitMemory(f, decimal(l.MemoryBytes)); err != nil {
			return err
		}
	}
	if f, ok := g.parent.with(cpu); ok && l.CPUs > 0 {
		if err := g.limitCPU(f, l.CPUs); err != nil {
			return err
		}
	}
	if f, ok := g.parent.with(pids); ok && l.Pids > 0 {
		return f.write(g.name+"/pids.max", strconv.Itoa(min(l.Pids, maxPids)))
	}
	return nil
}

func (g *Group) limitMemory(f folder, size string) error {
	if g.parent.v2 {
		if err := f.write(g.name+"/memory.max", size); err != nil {
			return err
		}
		err := f.write(g.name+"/memory.swap.max", "0")
		if !errors.Is(err, unix.ENOENT) {
			return err
		}
		var info unix.Sysinfo_t
		if unix.Sysinfo(&info) == nil && info.Totalswap == 0 {
			return nil
		}
		return errors.New("this host has swap but does not account for it; boot with swapaccount=1")
	}
	if err := f.write(g.name+"/memory.limit_in_bytes", size); err != nil {
		return err
	}
	err := f.write(g.name+"/memory.memsw.limit_in_bytes", size)
	if errors.Is(err, unix.ENOENT) { // no swap accounting: never swap to stay under the limit
		err = f.write(g.name+"/memory.swappiness", "0")
	}
	if err != nil {
		return err
	}
	// The setting is inherited, and would make a program hang at the limit.
	disabled, err := f.number(g.name+"/memory.oom_control", "oom_kill_disable")
	if disabled != 0 {
		return f.write(g.name+"/memory.oom_control", "0")
	}
	return err
}

func (g *Group) limitCPU(f folder, cpus float64) error {
	quota, period := bandwidth(cpus)
	if g.parent.v2 {
		return f.write(g.name+"/cpu.max", decimal(quota)+" "+decimal(period))
	}
	if period != defaultPeriod {
		if err := f.write(g.name+"/cpu.cfs_period_us", decimal(period)); err != nil {
			return err
		}
	}
	err := f.write(g.name+"/cpu.cfs_quota_us", decimal(quota))
	if errors.Is(err, unix.EINVAL) { // the quota is in range, so an ancestor's is tighter, and holds
		return nil
	}
	return err
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }
