// Package cgroup makes, limits, reads and removes the control group of a
// sandbox, on cgroup v2 or v1, beneath the caller's own so that the caller's
// limits still hold.
//
// It is not an API, and may change in any release. Use package nsjail.
package cgroup

import (
	"bytes"
	"errors"
	"fmt"
	"sync"

	"github.com/containerd/cgroups/v3"
)

// controllers is a set of the kernel's resource controllers.
type controllers uint8

const (
	memory controllers = 1 << iota
	cpu
	pids
	cpuacct // part of every v2 group

	limiters = memory | cpu | pids
)

var controllerNames = [...]string{"memory", "cpu", "pids", "cpuacct"}

func (c controllers) names() []string {
	var names []string
	for i, name := range controllerNames {
		if c&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// A place is the parent's folder in one hierarchy. v2 has just one.
type place struct {
	folder
	has controllers
}

// A Parent is where groups are made. It is safe for concurrent use.
type Parent struct {
	v2     bool
	places []place
	owner  *Group // set by Nest
}

var found struct {
	once   sync.Once
	parent *Parent
	err    error
}

// Find locates, once per process, the place beneath the caller's cgroup where
// groups can be made. On v2 it may move this process to a leaf or into a
// delegated systemd scope, so call it before starting any child. An error is
// one line: the cause, then the fix.
func Find() (*Parent, error) {
	found.once.Do(func() { found.parent, found.err = find(findV2) })
	return found.parent, found.err
}

// Probe foresees what [Find] would give, and changes nothing. The Parent is good
// only for its Version and Lacks, which a scope from systemd may not bear out.
func Probe() (*Parent, error) {
	parent, err := find(probeV2)
	if err != nil {
		return nil, err
	}
	defer parent.close()
	return &Parent{v2: parent.v2, places: []place{{has: parent.has()}}}, nil
}

func find(onV2 func(own string) (*Parent, error)) (*Parent, error) {
	legacy, unified, err := ownPaths()
	if err != nil {
		return nil, err
	}
	if cgroups.Mode() != cgroups.Unified && legacy["memory"]+legacy["cpu"]+legacy["pids"] != "" {
		return findV1(legacy)
	}
	if unified == "" {
		return nil, errors.New("no cgroup file system is mounted; mount -t cgroup2 none " + usualMount)
	}
	return onV2(unified)
}

// ownPaths gives this process's v1 cgroups by controller, and its v2 cgroup.
func ownPaths() (legacy map[string]string, unified string, err error) {
	text, err := anywhere.read("/proc/self/cgroup")
	if err == nil {
		legacy, unified, err = cgroups.ParseCgroupFromReaderUnified(bytes.NewReader(text))
	}
	if err != nil {
		return nil, "", fmt.Errorf("%w; mount /proc, on a kernel with CONFIG_CGROUPS", err)
	}
	return legacy, unified, nil
}

// Version is "v1" or "v2".
func (p *Parent) Version() string {
	if p.v2 {
		return "v2"
	}
	return "v1"
}

// Lacks names those of "memory", "cpu" and "pids" that this host does not let
// the caller control. Create ignores their limits, and Usage gives 0 for them.
func (p *Parent) Lacks() []string {
	return (limiters &^ p.has()).names()
}

func (p *Parent) has() controllers {
	var all controllers
	for _, place := range p.places {
		all |= place.has
	}
	return all
}

// with gives the folder that holds controller c.
func (p *Parent) with(c controllers) (folder, bool) {
	for _, place := range p.places {
		if place.has&c != 0 {
			return place.folder, true
		}
	}
	return folder{}, false
}

func (p *Parent) close() {
	for _, place := range p.places {
		place.close()
	}
	p.places = nil
}
