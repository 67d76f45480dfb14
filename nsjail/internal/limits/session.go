package limits

import (
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jail/jail/cgroup"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/nsjail/internal/wire"
)

// Enclose readies a session's cgroup for its PID 1, which has yet to make its cgroup namespace.
func (l *Limiter) Enclose(pid1 int) error {
	if l.Cgroup != "v2" {
		return nil
	}
	return l.group.Enclose(pid1)
}

// Nest readies it for the commands' cgroups, once PID 1, which runs as uid, has made that namespace.
func (l *Limiter) Nest(uid int) error {
	if l.group == nil {
		return nil
	}
	if l.Cgroup == "v2" {
		inner, err := l.group.Divide(groupLimits(l.limits), uid)
		if err != nil {
			return err
		}
		l.enclosure, l.group = l.group, inner
	}
	nest, err := l.group.Nest()
	if err == nil {
		l.pool = newGroupPool(nest)
	}
	return err
}

// ForCommand gives the command with a mark a cgroup within the session's, or the substitutes.
func (l *Limiter) ForCommand(limits plan.Limits, mark uint64, proc procfs.Reader) (command *Limiter, err error) {
	command = &Limiter{Lacks: l.Lacks, limits: limits}
	command.claimProcessors(l.affinity)
	if l.sampler != nil {
		substituteIn(&command.substitutes, limits, l.Lacks)
		command.Sample(proc)
		command.sampler.covers = func(pid string) bool { return command.sampler.mark(pid) == mark }
	}
	if l.pool != nil {
		command.group, err = l.pool.take(groupLimits(limits), groupLimits(l.limits))
	}
	return command, err
}

// CPUTime is what a session's processes have used so far. It is safe beside a poll.
func (l *Limiter) CPUTime(proc procfs.Reader) time.Duration {
	if l.group != nil {
		if counted, err := l.group.Usage(); err == nil {
			return counted.CPUTime
		}
	}
	cpuTime, _ := Measure(proc)
	return cpuTime
}

// Folder is the path of the cgroup that counts a session's commands for a controller, "memory" or "cpuacct". It is empty if there is none.
func (l *Limiter) Folder(controller string) (folder string, v2 bool) {
	if l.group == nil {
		return "", false
	}
	return l.group.Folder(controller), l.Cgroup == "v2"
}

// Retire has a command's cgroup removed once its last process has gone.
func (l *Limiter) Retire(command *Limiter) {
	wire.CloseAll(command.claims)
	if command.group != nil {
		l.pool.retire(command.group)
	}
}

// Tend makes and removes cgroups in the background. That holds the kernel's one
// cgroup lock, so the time for it is when a command has just started.
func (l *Limiter) Tend() {
	if l.pool != nil {
		notify(l.pool.chores)
	}
}

// A groupPool makes each command's cgroup ahead of time, and removes it once
// its last process has gone.
type groupPool struct {
	nest    *cgroup.Parent
	made    atomic.Int64
	spare   chan *cgroup.Group // with no limits but the session's
	chores  chan struct{}
	working sync.WaitGroup

	mutex   sync.Mutex
	retired []*cgroup.Group
}

func newGroupPool(nest *cgroup.Parent) *groupPool {
	p := &groupPool{nest: nest, spare: make(chan *cgroup.Group, 1), chores: make(chan struct{}, 1)}
	p.working.Go(p.doChores)
	notify(p.chores)
	return p
}

func (p *groupPool) doChores() {
	for range p.chores {
		p.mutex.Lock()
		retired := p.retired
		p.retired = nil
		p.mutex.Unlock()
		if len(p.spare) == 0 {
			if last := len(retired) - 1; last >= 0 && retired[last].Reset() {
				p.spare <- retired[last]
				retired = retired[:last]
			} else if group, err := p.create(cgroup.Limits{}); err == nil {
				p.spare <- group
			}
		}
		p.retire(slices.DeleteFunc(retired, (*cgroup.Group).RemoveIfEmpty)...)
	}
}

func (p *groupPool) create(limits cgroup.Limits) (*cgroup.Group, error) {
	return p.nest.Create(strconv.FormatInt(p.made.Add(1), 10), limits)
}

// take returns an empty group with a command's limits.
func (p *groupPool) take(own, shared cgroup.Limits) (*cgroup.Group, error) {
	if own != shared {
		return p.create(own)
	}
	select {
	case group := <-p.spare:
		return group, nil
	default:
		return p.create(cgroup.Limits{})
	}
}

func (p *groupPool) retire(groups ...*cgroup.Group) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.retired = append(p.retired, groups...)
}

// close follows the last command's end.
func (p *groupPool) close() {
	close(p.chores)
	p.working.Wait()
	close(p.spare)
	for _, group := range append(p.retired, <-p.spare) {
		if group != nil {
			_ = group.Remove() // what stays goes with the session's own group
		}
	}
}
