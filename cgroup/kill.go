package cgroup

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Kill ends every process in the group and beneath it, and waits a few seconds
// at most for them to go. Let none enter afterwards: some kernels kill those too.
func (g *Group) Kill() error {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.isRemoved() {
		return nil
	}
	return g.parent.kill(g.name, emptyTimeout)
}

// removeAbandoned removes a group that no supervisor has locked, with any process in it.
func (h hierarchy) removeAbandoned(name string, v2 bool, deadline time.Time) {
	if !errors.Is(h.removeTree(name), unix.EBUSY) {
		return
	}
	one := Parent{v2: v2, hierarchies: []hierarchy{h}}
	if one.kill(name, time.Until(deadline)) == nil {
		_ = retry(time.Until(deadline), func() error { return h.removeTree(name) })
	}
}

// kill empties the group name and all beneath it.
func (p *Parent) kill(name string, limit time.Duration) error {
	const slow = 6 // rounds, about 3 ms
	var undo []func()
	round := 0
	err := retry(limit, func() error {
		round++
		if round == slow {
			undo = p.unthrottle(name)
		}
		return p.killRound(name)
	})
	for _, f := range slices.Backward(undo) {
		f()
	}
	return err
}

// unthrottle lifts the CPU quota, which also slows a process that is exiting, and on v1 stops the
// forks that could outrun a kill by pid.
func (p *Parent) unthrottle(name string) (undo []func()) {
	override := func(c controllers, file, value string) {
		f, ok := p.with(c)
		if !ok {
			return
		}
		if old, err := f.read(name + file); err == nil && f.write(name+file, value) == nil {
			undo = append(undo, func() { _ = f.write(name+file, string(old)) })
		}
	}
	if p.v2 {
		override(cpu, "/cpu.max", "max")
	} else {
		override(pids, "/pids.max", "0")
		override(cpu, "/cpu.cfs_quota_us", "-1")
	}
	return undo
}

// killRound signals whatever is in the group, and gives EBUSY if anything was.
func (p *Parent) killRound(name string) error {
	f := p.hierarchies[0].folder // a process is in all of a group's hierarchies
	var busy error
	if p.v2 {
		populated, err := f.number(name+"/cgroup.events", "populated")
		if gone(err) || err == nil && populated == 0 {
			return nil
		}
		busy = unix.EBUSY
		if f.write(name+"/cgroup.kill", "1") == nil { // from Linux 5.14
			return f.fail("empty", name, busy)
		}
	}
	for _, each := range f.tree(name) {
		list, err := f.members(each)
		if err != nil && !gone(err) {
			return err
		}
		for batch := range slices.Chunk(list, 32) {
			busy = unix.EBUSY
			if err := f.killMembers(each, batch); err != nil {
				return err
			}
		}
	}
	return f.fail("empty", name, busy)
}

// killMembers opens a pidfd for each process and then checks that it is still a member, so
// that a reused pid never gets the signal.
func (f folder) killMembers(name string, list []int) error {
	pidfds := make(map[int]int, len(list))
	var failure error
	for _, pid := range list {
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			pidfds[fd] = pid
		} else if !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.EINVAL) && !gone(err) {
			failure = err
		}
	}
	members, _ := f.members(name)
	for fd, pid := range pidfds {
		if slices.Contains(members, pid) {
			if err := unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
				failure = err
			}
		}
		_ = unix.Close(fd)
	}
	return f.fail("kill the processes of", name, failure)
}
