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
	const slow = 3 * time.Millisecond
	round := func() error { return p.killRound(name) }
	if err := retry(min(slow, limit), round); !errors.Is(err, unix.EBUSY) || limit <= slow {
		return err
	}
	// Lift the CPU quota, which also slows a process that is exiting, and on v1
	// stop the forks that could outrun a kill by pid.
	if p.v2 {
		defer p.override(cpu, name+"/cpu.max", "max")()
	} else {
		defer p.override(pids, name+"/pids.max", "0")()
		defer p.override(cpu, name+"/cpu.cfs_quota_us", "-1")()
	}
	return retry(limit-slow, round)
}

// override writes to a file of controller c, if it can, until restore is called.
func (p *Parent) override(c controllers, file, value string) (restore func()) {
	if f, ok := p.with(c); ok {
		if old, err := f.read(file); err == nil && f.write(file, value) == nil {
			return func() { _ = f.write(file, string(old)) }
		}
	}
	return func() {}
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

// Sweep removes the groups that killed supervisors left here, ending any
// process still in one. It never touches a live run's, and leaves one that is
// slow to empty for the next sweep.
func (p *Parent) Sweep() {
	if p.owner != nil {
		p.owner.mu.RLock()
		defer p.owner.mu.RUnlock()
		if p.owner.isRemoved() {
			return
		}
	}
	deadline := time.Now().Add(sweepTimeout)
	for _, h := range p.hierarchies {
		for _, name := range h.abandoned() {
			h.removeAbandoned(name, p.v2, deadline)
		}
	}
}
