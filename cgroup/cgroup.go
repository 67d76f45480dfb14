// Package cgroup makes, limits, reads and removes the control group of a
// sandbox, on cgroup v2 or v1, beneath the caller's own so that the caller's
// limits still hold.
//
// It is not an API, and may change in any release. Use package nsjail.
package cgroup

import (
	"errors"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// A Parent is where groups are made. It is safe for concurrent use.
type Parent struct {
	v2          bool
	hierarchies []hierarchy
	owner       *Group // set by Nest
}

// A Group is one sandbox's cgroup. It is safe for concurrent use.
type Group struct {
	parent     *Parent
	name       string
	made       int // in how many of the parent's hierarchies it exists
	dir        int
	joins      []int
	limited    bool
	spawnerUID int // from Divide: who may start processes in this group and those nested in it

	// counters are descriptors by file name, since opening one costs more than reading it.
	counters     sync.Map
	outerRefused int64 // forks that the enclosing group had refused before this one began

	// mu is shared with all nested groups. Remove takes it for writing, because it
	// closes the descriptors that the other methods use.
	mu      *sync.RWMutex
	removed bool
	nested  *Parent
}

// Limits bound a group's processes together. 0 lifts a limit.
type Limits struct {
	MemoryBytes int64   // memory and swap together
	CPUs        float64 // CPU seconds a second, at least 0.001
	Pids        int     // processes and threads
}

// Usage is what a group's processes, living and dead, have used so far.
type Usage struct {
	CPUTime         time.Duration
	PeakMemoryBytes int64 // page cache included; 0 on v2 before Linux 5.19
	OOMKills        int64
	PidsRefused     int64 // forks that the process limit refused
}

// A counterReader reads one of a group's counters, or gives 0 if the group lacks controller c.
type counterReader func(c controllers, file, key string) int64

// A hierarchy is a Parent's folder in one cgroup hierarchy. v2 has just one.
type hierarchy struct {
	folder
	has controllers
}

// A folder is an open directory. Raw calls relative to it spare each control
// file a path walk and a registration with Go's poller.
type folder struct {
	fd   int
	path string
}

// anywhere takes absolute names.
var anywhere = folder{fd: unix.AT_FDCWD}

// A locator turns the paths in /proc/self/cgroup into open folders.
type locator struct {
	usual  bool // those paths may be taken as relative to the usual mounts
	mounts []*mountinfo.Info
}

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

// The kernel's bounds. Larger limits are lowered to these, which no group can reach.
const (
	maxPids       = 1 << 22
	maxCPUs       = 1 << 20
	minQuota      = 1_000 // microseconds
	defaultPeriod = 100_000
	maxPeriod     = 1_000_000
)

// These bound the wait for processes to leave a cgroup. A whole sweep gets
// little, or one stuck process would delay every later run.
const (
	emptyTimeout = 3 * time.Second
	sweepTimeout = 500 * time.Millisecond
)

const (
	groupPrefix = "jail-run-"
	maxIDLength = 128
	usualMount  = "/sys/fs/cgroup"
)

var errRemoved = errors.New("the cgroup has been removed")

// found is the result of Find.
var found struct {
	once   sync.Once
	parent *Parent
	err    error
}
