package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	groupPrefix = "jail-run-"
	maxIDLength = 128
)

var errRemoved = errors.New("the cgroup has been removed")

// A Group is one sandbox's cgroup. It is safe for concurrent use.
type Group struct {
	parent  *Parent
	name    string
	made    int // how many of the parent's places hold it
	dir     int
	joins   []int
	limited bool
	starter int // the user that Divide named, in this group and those nested in it

	// counters are descriptors by file name, since opening one costs more than reading it.
	counters     sync.Map
	outerRefused int64 // forks that the enclosing group had refused before this one began

	// life is shared by all the groups of a nest. Remove excludes their other
	// methods, which use descriptors that it closes.
	life    *sync.RWMutex
	removed bool
	nested  *Parent
}

func validID(id string) bool {
	const allowed = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_"
	return id != "" && len(id) <= maxIDLength && strings.Trim(id, allowed) == ""
}

// Create makes an empty group with CPU accounting and every limit in l, or
// fails and leaves nothing behind. The id must be unique, and consist of
// letters, digits, - and _.
func (p *Parent) Create(id string, l Limits) (*Group, error) {
	if !validID(id) {
		return nil, fmt.Errorf("bad cgroup id %q; use 1 to %d letters, digits, - and _", id, maxIDLength)
	}
	if err := l.check(); err != nil {
		return nil, err
	}
	g := &Group{parent: p, name: groupPrefix + id, dir: -1, limited: l != Limits{}, life: new(sync.RWMutex)}
	if p.owner != nil {
		g.life, g.starter = p.owner.life, p.owner.starter
	}
	g.life.RLock()
	defer g.life.RUnlock()
	if g.isRemoved() {
		return nil, errRemoved
	}
	if err := g.build(l); err != nil {
		_ = g.remove()
		return nil, err
	}
	return g, nil
}

func (g *Group) build(l Limits) error {
	entry := "/tasks" // moving one thread spares the kernel a global lock
	if g.parent.v2 {
		entry = "/cgroup.procs"
	}
	for _, place := range g.parent.places {
		if err := place.claim(g.name); err != nil {
			return err
		}
		g.made++
		fd, err := place.open(g.name+entry, unix.O_WRONLY)
		if err != nil {
			return err
		}
		g.joins = append(g.joins, fd)
	}
	if g.parent.v2 {
		dir, err := g.parent.places[0].open(g.name, unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			return err
		}
		g.dir = dir
	}
	if err := g.admitStarter(); err != nil {
		return err
	}
	g.outerRefused = g.parent.refused()
	return g.limit(l)
}

func (g *Group) isRemoved() bool {
	return g.removed || g.parent.owner != nil && g.parent.owner.isRemoved()
}

// Entry gives the descriptors by which a freshly forked child enters the
// group: dir is for CLONE_INTO_CGROUP (-1 on v1); failing that, the child
// writes "0" to each of joins. They are close-on-exec, belong to the Group
// until Remove, and do not keep it from being swept.
func (g *Group) Entry() (dir int, joins []int) {
	g.life.RLock()
	defer g.life.RUnlock()
	return g.dir, g.joins
}

// Nest makes g a parent of further groups, which share its limits. No process
// may enter g itself. Read OOMKills and PidsRefused from the children: not
// every kernel adds them up in g.
func (g *Group) Nest() (*Parent, error) {
	g.life.Lock()
	defer g.life.Unlock()
	if g.isRemoved() {
		return nil, errRemoved
	}
	if g.nested != nil {
		return g.nested, nil
	}
	nested := &Parent{v2: g.parent.v2, owner: g}
	for _, outer := range g.parent.places {
		f, err := outer.sub(g.name)
		if err == nil {
			nested.places = append(nested.places, place{f, outer.has})
			if nested.v2 {
				err = enable(f, ".", outer.has)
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

// Kill ends every process in the group and beneath it, and waits a few seconds
// at most for them to go. Let none enter afterwards: some kernels kill those too.
func (g *Group) Kill() error {
	g.life.RLock()
	defer g.life.RUnlock()
	if g.isRemoved() {
		return nil
	}
	return g.parent.kill(g.name, patience)
}

// Remove removes the group and those beneath it, waiting briefly for processes
// that are on their way out. If it fails, a later Sweep finishes the job.
// Further calls do nothing.
func (g *Group) Remove() error {
	g.life.Lock()
	defer g.life.Unlock()
	return g.remove()
}

// RemoveIfEmpty is Remove for a group that may have processes for a long time
// yet: it does not wait, and reports whether the group is gone.
func (g *Group) RemoveIfEmpty() bool {
	g.life.RLock()
	empty := true
	if !g.isRemoved() {
		// The kernel's work is done here, where it holds up no other group of the nest.
		for _, place := range g.parent.places {
			empty = empty && place.removeTree(g.name) == nil
		}
	}
	g.life.RUnlock()
	return empty && g.Remove() == nil
}

func (g *Group) remove() error {
	if g.removed {
		return nil
	}
	wentWithOwner := g.isRemoved()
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
	if wentWithOwner {
		return nil
	}
	places := g.parent.places[:g.made]
	err := retry(patience, func() (err error) {
		for _, place := range places {
			err = cmp.Or(err, place.removeTree(g.name))
		}
		return err
	})
	for _, place := range places {
		place.release(g.name)
	}
	return err
}

func (f folder) removeTree(name string) error {
	err := f.rmdir(name)
	if errors.Is(err, unix.EBUSY) {
		for _, each := range f.tree(name) {
			err = f.rmdir(each)
		}
	}
	if gone(err) {
		return nil
	}
	return err
}
