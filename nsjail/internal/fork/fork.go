// Package fork starts a process that runs a prepared list of system calls and
// then executes a program.
//
// Go cannot run in a forked child, and os/exec has no place for Landlock or
// seccomp. So the list is data, and a few instructions of assembly walk it.
// The child shares the parent's memory until it executes, which costs the same
// whatever the parent's size and lets the parent read each call's result.
package fork

import "github.com/jail/jail/nsjail/internal/wire"

// A Checklist is the system calls that a child makes, in order. The first that
// fails ends the child. Its last step must be Exec or Exit.
type Checklist struct {
	// Place is set for a list that another process will walk; see [Checklist.Encode].
	// It copies data to that process's memory, and returns the address there.
	Place func(data []byte) uintptr
	// Cgroup, if not 0, is the descriptor of a version 2 cgroup for the child to be born in.
	Cgroup uintptr

	calls  []call
	labels []label
	keep   [][]byte // what the calls point at, safe from the collector
	err    error
	gate   *gate
}

// call is laid out for the assembly.
type call struct {
	trap   uintptr
	args   [6]uintptr
	result uintptr
	copyTo *uintptr // if set, gets the result too, for a later call to read
	// If the call returns excused, an error, the child goes on to the next one.
	// If it succeeds, the child passes over skip bytes of calls.
	excused, skip uintptr
}

// A label describes a call in its failure.
type label struct {
	step   wire.Step
	action string
}

// A Struct is an argument that points at 64-bit fields, each an argument itself.
type Struct []any

// A gate lets a parent go on while its child runs. vfork would suspend the
// parent, so it learns of the child's execve from set_tid_address(2) instead:
// the kernel clears sharing when the child leaves our memory.
type gate struct {
	event     int
	next      int // the position of the call after the wait
	meanwhile func() error
	giveUp    func() bool
	sharing   uint32
}

// cloneArgs is the kernel's struct clone_args.
type cloneArgs struct {
	flags      uintptr
	_          [3]uintptr // pidfd, child_tid, parent_tid
	exitSignal uintptr
	_          [5]uintptr // stack, stack_size, tls, set_tid, set_tid_size
	cgroup     uintptr
}

// Sigaction is the kernel's struct sigaction. The zero value is the default action.
type Sigaction [4]uintptr

// Ignore is the action that discards a signal.
var Ignore = Sigaction{1}

const (
	LastSignal  = 64
	sigsetBytes = LastSignal / 8
	maxErrno    = 4095
	cloneAction = "create the process"
	awaitAction = "wait for PID 1"
)

// cloneAndRun makes the clone call trap(a1, a2). The child walks calls without
// touching the stack; the parent gets the kernel's raw return value.
func cloneAndRun(trap, a1, a2 uintptr, calls *call) uintptr
