package fork

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// This file has what only sessions, terminals, gVisor and failures need.

// Watched returns a list for a child that others can hold up. It is killed if it
// is stopped before it executes, or is slow to and giveUp says so.
func Watched(giveUp func() bool) *Checklist {
	c := Gated(nil)
	c.gate.giveUp = giveUp
	return c
}

// IgnoreSignal discards a signal, in the program too.
func (c *Checklist) IgnoreSignal(signal unix.Signal) {
	c.Add("ignore a signal", unix.SYS_RT_SIGACTION, int(signal), &Ignore, 0, sigsetBytes)
}

// TakeForeground makes the child's process group the terminal's foreground.
func (c *Checklist) TakeForeground(terminal uintptr) {
	// The group's id is the child's pid, which only the child can supply.
	group := new(uintptr)
	position := c.Add("take the terminal", unix.SYS_GETPID)
	c.calls[position].copyTo = group
	c.Add("take the terminal", unix.SYS_IOCTL, terminal, unix.TIOCSPGRP, group)
}

// Encode returns the calls of a list that has a Place. Each takes [CallBytes],
// and begins with the call's number and its arguments as 64-bit words.
func (c *Checklist) Encode() ([]byte, error) {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(c.calls))), len(c.calls)*int(CallBytes)), c.err
}

// Failure is the error of the call at a position. Another process may have
// supplied the position, so it need not be in the list.
func (c *Checklist) Failure(position int, errno unix.Errno) *wire.Failure {
	l := label{wire.StepOther, "make a call"}
	if position >= 0 && position < len(c.labels) {
		l = c.labels[position]
	}
	return l.step.Fail(l.action, errno)
}

// abort ends a child that has yet to pass its gate. A parent that has given up
// its rights may not signal a child that still has them, so the gate is made
// to lead to an exit. The kill is for a child that is stuck.
func (c *Checklist) abort(pid int) {
	c.calls[c.gate.next] = call{trap: unix.SYS_EXIT_GROUP}
	_ = c.gate.open()
	_ = unix.Kill(pid, unix.SIGKILL)
	Reap(pid)
}
