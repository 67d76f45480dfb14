package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

func validID(id string) bool {
	const allowed = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_"
	return id != "" && len(id) <= maxIDLength && strings.Trim(id, allowed) == ""
}

// Create makes an empty group with CPU accounting and every limit in l, or
// fails and leaves nothing behind. The id must be unique, and consist of
// letters, digits, - and _.
func (p *Parent) Create(id string, l Limits) (*Group, error) {
	switch {
	case !validID(id):
		return nil, fmt.Errorf("bad cgroup id %q; use 1 to %d letters, digits, - and _", id, maxIDLength)
	case l.MemoryBytes < 0 || l.Pids < 0:
		return nil, errors.New("a memory or process limit is negative; use 0 to lift one")
	case l.CPUs != 0 && !(l.CPUs >= float64(minQuota)/maxPeriod): // NaN too
		return nil, fmt.Errorf("the kernel cannot limit to %v CPUs; use at least 0.001, or 0 to lift the limit", l.CPUs)
	}
	g := &Group{parent: p, name: groupPrefix + id, dir: -1, limited: l != Limits{}, mu: new(sync.RWMutex)}
	if p.owner != nil {
		g.mu, g.spawnerUID = p.owner.mu, p.owner.spawnerUID
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.isRemoved() {
		return nil, errRemoved
	}
	build := g.buildV1
	if p.v2 {
		build = g.buildV2
	}
	if err := build(l); err != nil {
		_ = g.remove()
		return nil, err
	}
	return g, nil
}

// makeFolders makes the group in each hierarchy, and opens the file by which a process joins it.
func (g *Group) makeFolders(joinFile string) error {
	for _, h := range g.parent.hierarchies {
		if err := h.mkdirLocked(g.name); err != nil {
			return err
		}
		g.made++
		fd, err := h.open(g.name+"/"+joinFile, unix.O_WRONLY)
		if err != nil {
			return err
		}
		g.joins = append(g.joins, fd)
	}
	return nil
}

func (g *Group) limit(l Limits, limitMemory func(folder, string) error, limitCPU func(folder, int64, int64) error) error {
	if f, ok := g.parent.with(memory); ok && l.MemoryBytes > 0 {
		if err := limitMemory(f, decimal(l.MemoryBytes)); err != nil {
			return err
		}
	}
	if f, ok := g.parent.with(cpu); ok && l.CPUs > 0 {
		quota, period := bandwidth(l.CPUs)
		if err := limitCPU(f, quota, period); err != nil {
			return err
		}
	}
	if f, ok := g.parent.with(pids); ok && l.Pids > 0 {
		return f.write(g.name+"/pids.max", strconv.Itoa(min(l.Pids, maxPids)))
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

func (g *Group) isRemoved() bool {
	return g.removed || g.parent.owner != nil && g.parent.owner.isRemoved()
}

// Entry gives the descriptors by which a freshly forked child enters the
// group: dir is for CLONE_INTO_CGROUP (-1 on v1); failing that, the child
// writes "0" to each of joins. They are close-on-exec, belong to the Group
// until Remove, and do not keep it from being swept.
func (g *Group) Entry() (dir int, joins []int) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.dir, g.joins
}

func (g *Group) Usage() (Usage, error) {
	g.mu.RLock()
	defer g.mu.RUnlock()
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
	usage := usageV1
	if g.parent.v2 {
		usage = g.usageV2
	}
	u := usage(read)
	return u, failure
}

// counter is [parseNumber] for one of the group's own files, which it keeps open.
func (g *Group) counter(f folder, file, key string) (int64, error) {
	name := g.name + "/" + file
	fd, open := g.counters.Load(file)
	if !open {
		fresh, err := f.open(name, unix.O_RDONLY)
		if err != nil {
			return 0, err
		}
		fd, open = g.counters.LoadOrStore(file, fresh)
		if open {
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

// Remove removes the group and those beneath it, waiting briefly for processes
// that are on their way out. If it fails, a later Sweep finishes the job.
// Further calls do nothing.
func (g *Group) Remove() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.remove()
}

func (g *Group) remove() error {
	if g.removed {
		return nil
	}
	ownerRemoved := g.isRemoved()
	g.removed = true
	for _, fd := range g.joins {
		_ = unix.Close(fd)
	}
	for _, fd := range g.counters.Range {
		_ = unix.Close(fd.(int))
	}
	if g.dir >= 0 {
		_ = unix.Close(g.dir)
	}
	g.dir, g.joins = -1, nil
	if g.nested != nil {
		g.nested.close()
	}
	if ownerRemoved {
		return nil
	}
	hierarchies := g.parent.hierarchies[:g.made]
	err := retry(emptyTimeout, func() (err error) {
		for _, h := range hierarchies {
			err = cmp.Or(err, h.removeTree(g.name))
		}
		return err
	})
	for _, h := range hierarchies {
		h.unlock(g.name)
	}
	return err
}
