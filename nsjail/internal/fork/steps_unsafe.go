package fork

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// ResetSignals gives every signal its default action and unblocks it.
func (c *Checklist) ResetSignals() {
	const name = "reset signals"
	zero := unsafe.Pointer(new(Sigaction))
	for signal := 1; signal <= LastSignal; signal++ {
		if signal != int(unix.SIGKILL) && signal != int(unix.SIGSTOP) {
			c.Add(name, unix.SYS_RT_SIGACTION, signal, zero, 0, sigsetBytes)
		}
	}
	c.Add(name, unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, zero, 0, sigsetBytes)
}

// IgnoreSignal discards a signal, in the program too.
func (c *Checklist) IgnoreSignal(signal unix.Signal) {
	c.Add("ignore a signal", unix.SYS_RT_SIGACTION, int(signal), unsafe.Pointer(&Ignore), 0, sigsetBytes)
}

// SetLimit sets a resource limit.
func (c *Checklist) SetLimit(resource int, limit unix.Rlimit) {
	c.Add("set a resource limit", unix.SYS_PRLIMIT64, 0, resource, unsafe.Pointer(&limit), 0)
}

// SetAffinity confines the child to some processors.
func (c *Checklist) SetAffinity(cpus unix.CPUSet) {
	c.Add("set the CPU affinity", unix.SYS_SCHED_SETAFFINITY, 0, unsafe.Sizeof(cpus), unsafe.Pointer(&cpus))
}

// SetCapabilities makes mask the effective, permitted and inheritable sets.
func (c *Checklist) SetCapabilities(mask uint32) {
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	data := &[2]unix.CapUserData{{Effective: mask, Permitted: mask, Inheritable: mask}}
	c.Add("set capabilities", unix.SYS_CAPSET, unsafe.Pointer(header), unsafe.Pointer(data))
}

// TakeForeground makes the child's process group the terminal's foreground.
func (c *Checklist) TakeForeground(terminal int) {
	// The group's id is the child's pid, which only the child can supply.
	group := new(uintptr)
	c.calls[c.Add("take the terminal", unix.SYS_GETPID)].copyTo = group
	c.Add("take the terminal", unix.SYS_IOCTL, terminal, unix.TIOCSPGRP, unsafe.Pointer(group))
}

// LoadFilter loads a seccomp program. With SECCOMP_FILTER_FLAG_NEW_LISTENER
// the Result at the returned position is the listener.
func (c *Checklist) LoadFilter(program []byte, flags int) int {
	filter := &unix.SockFprog{
		Len:    uint16(len(program) / unix.SizeofSockFilter),
		Filter: (*unix.SockFilter)(unsafe.Pointer(unsafe.SliceData(program))),
	}
	return c.AddStep(wire.StepSeccomp, "load the seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, unsafe.Pointer(filter))
}

// Exec ends the list by executing a program.
func (c *Checklist) Exec(path string, args, env []string) {
	c.AddStep(wire.StepExec, "execute", unix.SYS_EXECVE, path, args, env)
}

// Exit ends the list by exiting.
func (c *Checklist) Exit() { c.Add("exit", unix.SYS_EXIT_GROUP, 0) }
