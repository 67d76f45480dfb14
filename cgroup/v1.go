package cgroup

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// findV1 opens the caller's own cgroup in each hierarchy. v1 lets a cgroup
// hold both processes and children, so nothing has to move.
func findV1(own map[string]string) (*Parent, error) {
	parent, mounts := &Parent{}, newLocator()
	var devices []uint64
	var cause error
	for i, name := range controllerNames {
		f, device, err := openV1(mounts, name, own[name])
		if err != nil {
			cause = betterCause(cause, err)
		} else if at := slices.Index(devices, device); at >= 0 { // co-mounted
			parent.hierarchies[at].has |= 1 << i
			f.close()
		} else {
			parent.hierarchies = append(parent.hierarchies, hierarchy{f, 1 << i})
			devices = append(devices, device)
		}
	}
	if has := parent.has(); has&cpuacct != 0 && has&limiters != 0 {
		return parent, nil
	}
	parent.close()
	return nil, explainV1(cause)
}

func openV1(mounts *locator, controller, own string) (f folder, device uint64, err error) {
	if own == "" {
		return f, 0, errors.New("cgroup v1 has no " + controller + " controller here")
	}
	if f, err = mounts.open(controller, own); err != nil {
		return f, 0, err
	}
	var stat unix.Stat_t
	err = cmp.Or(f.access(".", unix.W_OK), f.fail("stat", ".", unix.Fstat(f.fd, &stat)))
	if err != nil {
		f.close()
	}
	return f, stat.Dev, err
}

func (g *Group) buildV1(l Limits) error {
	// Joining by "tasks" moves one thread, which spares the kernel a global lock.
	if err := g.makeFolders("tasks"); err != nil {
		return err
	}
	return g.limit(l, g.limitMemoryV1, g.limitCPUV1)
}

func (g *Group) limitMemoryV1(f folder, size string) error {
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
	// oom_kill_disable is inherited, and would make a program hang at the limit.
	disabled, err := g.counter(f, "memory.oom_control", "oom_kill_disable")
	if disabled != 0 {
		return f.write(g.name+"/memory.oom_control", "0")
	}
	return err
}

func (g *Group) limitCPUV1(f folder, quota, period int64) error {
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

func usageV1(read counterReader) Usage {
	return Usage{
		CPUTime:         time.Duration(read(cpuacct, "cpuacct.usage", "")),
		PeakMemoryBytes: read(memory, "memory.max_usage_in_bytes", ""),
		OOMKills:        read(memory, "memory.oom_control", "oom_kill"),
		PidsRefused:     read(pids, "pids.events", "max"),
	}
}
