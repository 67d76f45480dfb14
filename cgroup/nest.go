package cgroup

import (
	"errors"
	"strconv"

	"golang.org/x/sys/unix"
)

// Nest makes g a parent of further groups, which share its limits. No process
// may enter g itself. Read OOMKills and PidsRefused from the children: not
// every kernel adds them up in g.
func (g *Group) Nest() (*Parent, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.isRemoved() {
		return nil, errRemoved
	}
	if g.nested != nil {
		return g.nested, nil
	}
	nested := &Parent{v2: g.parent.v2, owner: g}
	for _, outer := range g.parent.hierarchies {
		f, err := outer.sub(g.name)
		if err == nil {
			nested.hierarchies = append(nested.hierarchies, hierarchy{f, outer.has})
			if nested.v2 {
				err = enable(f, outer.has)
			}
		}
		if err != nil {
			nested.close()
			return nil, err
		}
	}
	g.nested = nested
	return nested, nil
}

func (p *Parent) close() {
	for _, h := range p.hierarchies {
		h.close()
	}
	p.hierarchies = nil
}

// RemoveIfEmpty is Remove for a group that may have processes for a long time
// yet: it does not wait, and reports whether the group is gone.
func (g *Group) RemoveIfEmpty() bool {
	g.mu.RLock()
	empty := true
	if !g.isRemoved() {
		// The kernel's work is done here, under the read lock, so that it blocks no sibling group.
		for _, h := range g.parent.hierarchies {
			empty = empty && h.removeTree(g.name) == nil
		}
	}
	g.mu.RUnlock()
	return empty && g.Remove() == nil
}

// maxResidue bounds what earlier processes may add to a reused group's peak memory.
const maxResidue = 1 << 20

// Reset makes an empty group with no limits as good as new, and reports whether
// it could. Only v1 can, where a new group is slow to make: a folder in each hierarchy.
func (g *Group) Reset() bool {
	if g.parent.v2 || g.limited {
		return false
	}
	if u, err := g.Usage(); err != nil || u.OOMKills > 0 || u.PidsRefused > 0 {
		return false
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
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

// On v2 a process can start a child in a cgroup only if both lie within its
// cgroup namespace, and its user may write their common ancestor's cgroup.procs.
// So a process with no privilege that starts children in nested groups must live
// beside them, and outside their limits:
//
//	g                   no limits; the root of the process's namespace
//	  jail-callers      the process
//	  jail-run-work     the limits

// Enclose lifts the limits of an empty v2 group, and moves a process into it.
// That may then make its cgroup namespace, and [Group.Divide] must follow.
func (g *Group) Enclose(pid int) error {
	f := g.parent.hierarchies[0]
	for _, file := range []string{"memory.max", "memory.swap.max", "cpu.max", "pids.max"} {
		if err := f.write(g.name+"/"+file, "max"); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return f.write(g.name+"/cgroup.procs", strconv.Itoa(pid))
}

// Divide moves the enclosed process to a leaf, and returns a group beside it
// that has the limits. The user uid may start processes in the groups nested there.
func (g *Group) Divide(l Limits, uid int) (*Group, error) {
	outer := g.parent.hierarchies[0]
	f, err := outer.sub(g.name)
	if err != nil {
		return nil, err
	}
	defer f.close()
	if err := vacateAndEnable(f, outer.has); err != nil {
		return nil, err
	}
	g.spawnerUID = uid
	if err := g.admitSpawner(); err != nil {
		return nil, err
	}
	nest, err := g.Nest()
	if err != nil {
		return nil, err
	}
	return nest.Create("work", l)
}
