package gvisor

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"
)

// A filter is a seccomp program for gVisor's kernel, which allows whatever no
// rule matches. gVisor has one table of calls, so the architecture needs no check.
type filter []unix.SockFilter

// A condition tests the low half of an argument.
type condition struct {
	jump       uint16
	arg, value uint32
}

func equals(arg, value uint32) condition { return condition{unix.BPF_JEQ, arg, value} }
func hasBit(arg, bit uint32) condition   { return condition{unix.BPF_JSET, arg, bit} }

// add gives a call an action where all the conditions hold.
func (f *filter) add(action, call uint32, conditions ...condition) {
	const numberAt, argsAt = 0, 16 // in struct seccomp_data
	left := len(conditions)
	test := func(offset uint32, jump uint16, value uint32) {
		*f = append(*f,
			unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset},
			unix.SockFilter{Code: unix.BPF_JMP | jump | unix.BPF_K, K: value, Jf: uint8(2*left + 1)})
		left--
	}
	test(numberAt, unix.BPF_JEQ, call)
	for _, c := range conditions {
		test(argsAt+8*c.arg, c.jump, c.value)
	}
	*f = append(*f, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action})
}

func (f filter) load(s *script, step string) {
	program := slices.Concat(f, filter{{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}})
	s.add(step, unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, s.words(int64(len(program)), s.put(program)))
}

// addInitGuard refuses the calls that reach Init although it is another user's.
// It is loaded whatever the program's own filter is, since the verdict rests on Init.
func addInitGuard(s *script) {
	const (
		refuse           = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
		initPID          = 1
		ioprioWhoProcess = 1
	)
	var guard filter
	// The program is root to gVisor, which lets root aim a descriptor's SIGIO at any
	// process, and pick another signal for it. Init blocks all but these two.
	guard.add(refuse, unix.SYS_FCNTL, equals(1, unix.F_SETSIG), equals(2, uint32(unix.SIGKILL)))
	guard.add(refuse, unix.SYS_FCNTL, equals(1, unix.F_SETSIG), equals(2, uint32(unix.SIGSTOP)))
	// Not every release checks who makes these.
	guard.add(refuse, unix.SYS_SETPRIORITY, equals(0, unix.PRIO_PROCESS), equals(1, initPID))
	guard.add(refuse, unix.SYS_IOPRIO_SET, equals(0, ioprioWhoProcess), equals(1, initPID))
	for _, call := range []uint32{unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETATTR} {
		guard.add(refuse, call, equals(0, initPID))
	}
	guard.load(s, "load the filter that guards init")
}

// withoutListener replaces the actions that gVisor lacks in a filter.
func withoutListener(filter []byte) []byte {
	filter = slices.Clone(filter)
	for instruction := range slices.Chunk(filter, unix.SizeofSockFilter) {
		if binary.LittleEndian.Uint16(instruction) != unix.BPF_RET|unix.BPF_K {
			continue
		}
		switch action := instruction[4:]; binary.LittleEndian.Uint32(action) {
		case unix.SECCOMP_RET_USER_NOTIF:
			binary.LittleEndian.PutUint32(action, unix.SECCOMP_RET_ERRNO|uint32(unix.EPERM))
		case unix.SECCOMP_RET_LOG:
			binary.LittleEndian.PutUint32(action, unix.SECCOMP_RET_ALLOW)
		}
	}
	return filter
}
