package cgroup

import (
	"errors"
	"strconv"

	"golang.org/x/sys/unix"
)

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
	f := g.parent.places[0]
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
	outer := g.parent.places[0]
	f, err := outer.sub(g.name)
	if err != nil {
		return nil, err
	}
	defer f.close()
	if err := vacateAndEnable(f, outer.has); err != nil {
		return nil, err
	}
	g.starter = uid
	if err := g.admitStarter(); err != nil {
		return nil, err
	}
	nest, err := g.Nest()
	if err != nil {
		return nil, err
	}
	return nest.Create("work", l)
}

// admitStarter lets the enclosed process's user start a child in the group.
func (g *Group) admitStarter() error {
	if g.starter == 0 {
		return nil
	}
	return g.parent.places[0].fail("give away", g.name+"/cgroup.procs", unix.Fchown(g.joins[0], g.starter, -1))
}
