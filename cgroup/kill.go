package cgroup

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// These bound the wait for processes to leave a cgroup. A whole sweep gets
// little, or one stuck process would hold up every later run.
const (
	patience      = 3 * time.Second
	sweepPatience = 500 * time.Millisecond
)

// retry repeats try while it gives EBUSY, for about as long as limit.
func retry(limit time.Duration, try func() error) error {
	var waited time.Duration
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		if err := try(); !errors.Is(err, unix.EBUSY) || waited >= limit {
			return err
		}
		time.Sleep(pause)
		waited += pause
	}
}

// kill empties the group name and all beneath it.
func (p *Parent) kill(name string, limit time.Duration) error {
	const slow = 6 // rounds, about 3 ms
	var undo []func()
	round := 0
	err := retry(limit, func() error {
		if round++; round == slow {
			undo = p.hasten(name)
		}
		return p.killRound(name)
	})
	for _, f := range slices.Backward(undo) {
		f()
	}
	return err
}

// hasten lifts the CPU quota, which slows even the dying, and on v1 stops the
// forks that could outrun a kill by pid.
func (p *Parent) hasten(name string) (undo []func()) {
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
	f := p.places[0].folder // a process is in all of a group's hierarchies
	busy := false
	if p.v2 {
		populated, err := f.number(name+"/cgroup.events", "populated")
		if gone(err) || err == nil && populated == 0 {
			return nil
		}
		if f.write(name+"/cgroup.kill", "1") == nil { // from Linux 5.14
			return f.fail("empty", name, unix.EBUSY)
		}
		busy = true
	}
	for _, each := range f.tree(name) {
		list, err := f.members(each)
		if err != nil && !gone(err) {
			return err
		}
		for batch := range slices.Chunk(list, 32) {
			busy = true
			if err := f.killMembers(each, batch); err != nil {
				return err
			}
		}
	}
	if busy {
		return f.fail("empty", name, unix.EBUSY)
	}
	return nil
}

// killMembers pins each process and then checks that it is still a member, so
// that a reused pid never gets the signal.
func (f folder) killMembers(name string, list []int) error {
	pinned := make(map[int]int, len(list))
	var failure error
	for _, pid := range list {
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			pinned[fd] = pid
		} else if !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.EINVAL) && !gone(err) {
			failure = err
		}
	}
	members, _ := f.members(name)
	for fd, pid := range pinned {
		if slices.Contains(members, pid) {
			if err := unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
				failure = err
			}
		}
		_ = unix.Close(fd)
	}
	return f.fail("kill the processes of", name, failure)
}
