package nsjail

import (
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/jail/jail/cgroup"
)

// A groupPool makes each command's cgroup ahead of time, and removes it once
// its last process has gone. tend and retire do nothing when it is nil.
type groupPool struct {
	nest   *cgroup.Parent
	made   atomic.Int64
	spare  chan *cgroup.Group // with no limits but the session's
	chores chan struct{}
	done   chan struct{}

	mutex   sync.Mutex
	retired []*cgroup.Group
}

func newGroupPool(nest *cgroup.Parent) *groupPool {
	p := &groupPool{nest: nest, spare: make(chan *cgroup.Group, 1), chores: make(chan struct{}, 1), done: make(chan struct{})}
	go func() {
		defer close(p.done)
		for range p.chores {
			p.doChores()
		}
	}()
	p.tend()
	return p
}

func (p *groupPool) doChores() {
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

func (p *groupPool) create(limits cgroup.Limits) (*cgroup.Group, error) {
	return p.nest.Create(strconv.FormatInt(p.made.Add(1), 10), limits)
}

// take returns an empty group with a command's limits.
func (p *groupPool) take(own, shared Limits) (*cgroup.Group, error) {
	if own.MemoryBytes != shared.MemoryBytes || own.CPUs != shared.CPUs || own.Pids != shared.Pids {
		return p.create(cgroup.Limits{MemoryBytes: own.MemoryBytes, CPUs: own.CPUs, Pids: own.Pids})
	}
	select {
	case group := <-p.spare:
		return group, nil
	default:
		return p.create(cgroup.Limits{})
	}
}

// tend has the chores done. They hold the kernel's one cgroup lock, so the
// time for them is when a command has just started.
func (p *groupPool) tend() {
	if p == nil {
		return
	}
	select {
	case p.chores <- struct{}{}:
	default:
	}
}

func (p *groupPool) retire(groups ...*cgroup.Group) {
	if p != nil && !slices.Contains(groups, nil) {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.retired = append(p.retired, groups...)
	}
}

// close follows the last command's end.
func (p *groupPool) close() {
	close(p.chores)
	<-p.done
	close(p.spare)
	for _, group := range append(p.retired, <-p.spare) {
		if group != nil {
			_ = group.Remove() // what stays goes with the session's own group
		}
	}
}
