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
		n, err := g.counter(f, file, key)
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

// counter is [folder.number] for one of the group's own files.
func (g *Group) counter(f folder, file, key string) (int64, error) {
	name := g.name + "/" + file
	fd, open := g.counters.Load(file)
	if !open {
		fresh, err := f.open(name, unix.O_RDONLY)
		if err != nil {
			return 0, err
		}
		if fd, open = g.counters.LoadOrStore(file, fresh); open {
			_ = unix.Close(fresh)
		}
	}
	var text [512]byte // each key comes early in its file
	size, err := unix.Pread(fd.(int), text[:], 0)
	if err != nil {
		return 0, f.fail("read", name, err)
	}
	n, err := parseNumber(string(text[:size]), key)
	return n, f.fail("read", name, err)
}

// maxResidue bounds what earlier processes may add to a reused group's peak memory.
const maxResidue = 1 << 20

// Reset makes an empty group with no limits as good as new, and reports whether
// it could. Only v1 can, where a new group is dear: a folder in each hierarchy.
func (g *Group) Reset() bool {
	if g.parent.v2 || g.limited {
		return false
	}
	if u, err := g.Usage(); err != nil || u.OOMKills > 0 || u.PidsRefused > 0 {
		return false
	}
	g.life.RLock()
	defer g.life.RUnlock()
	atMost := func(c controllers, file string, most int64) bool {
		f, ok := g.parent.with(c)
		if !ok || g.isRemoved() {
			return false
		}
		n, err := g.counter(f, file, "")
		return err == nil && n <= most
	}
	zero := func(c controllers, file string) bool {
		f, ok := g.parent.with(c)
		return ok && f.write(g.name+"/"+file, "0") == nil
	}
	return atMost(pids, "pids.current", 0) && atMost(memory, "memory.usage_in_bytes", maxResidue) &&
		zero(memory, "memory.max_usage_in_bytes") && zero(cpuacct, "cpuacct.usage")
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

// Throttled counts the periods in which a cgroup has met its CPU quota. The
// name is as /proc/PID/cgroup gives it for the cpu controller.
func Throttled(name string) (int64, error) {
	locator := newLocator()
	f, err := locator.open("cpu", name)
	if err != nil {
		f, err = locator.open("", name)
	}
	if err != nil {
		return 0, err
	}
	defer f.close()
	return f.number("cpu.stat", "nr_throttled")
}
