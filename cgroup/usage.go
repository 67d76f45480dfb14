package cgroup

import (
	"cmp"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// Usage is what a group's processes, living and dead, have used so far.
type Usage struct {
	CPUTime         time.Duration
	PeakMemoryBytes int64 // page cache included; 0 on v2 before Linux 5.19
	OOMKills        int64
	PidsRefused     int64 // forks that the process limit refused
}

// Usage reads the group's counters.
func (g *Group) Usage() (Usage, error) {
	g.life.RLock()
	defer g.life.RUnlock()
	if g.isRemoved() {
		return Usage{}, errRemoved
	}
	var failure error
	read := func(c controllers, file, key string) int64 {
		f, ok := g.parent.with(c)
		if !ok {
			return 0
		}
		n, err := f.number(g.name+"/"+file, key)
		if file != "memory.peak" || !errors.Is(err, unix.ENOENT) {
			failure = cmp.Or(failure, err)
		}
		return n
	}
	var u Usage
	if g.parent.v2 {
		u.CPUTime = time.Duration(read(cpuacct, "cpu.stat", "usage_usec")) * time.Microsecond
		u.PeakMemoryBytes = read(memory, "memory.peak", "")
		u.OOMKills = read(memory, "memory.events", "oom_kill")
	} else {
		u.CPUTime = time.Duration(read(cpuacct, "cpuacct.usage", ""))
		u.PeakMemoryBytes = read(memory, "memory.max_usage_in_bytes", "")
		u.OOMKills = read(memory, "memory.oom_control", "oom_kill")
	}
	u.PidsRefused = max(read(pids, "pids.events", "max"), g.parent.refused()-g.outerRefused)
	return u, failure
}

// refused counts the forks refused by the limit of the group that p is nested
// in. From Linux 6.11, v2 counts them there and not where the fork was tried.
func (p *Parent) refused() int64 {
	if !p.v2 || p.owner == nil {
		return 0
	}
	n, _ := p.places[0].number("pids.events", "max")
	return n
}
