package seccomp

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
	"github.com/jail/jail/seccomp/internal/fold"
	"github.com/jail/jail/seccomp/internal/prefix"
)

// Gateway returns the filter of the network gateway whose process id is pid.
// It allows internet sockets, reading files, and signals to its own threads.
func Gateway(pid int) []byte {
	return append(fold.Encode(prefix.OwnThreads(abi.Native, uint32(pid))), embedded("gateway")...)
}

// WithIdleChown returns a program under which chown succeeds and does nothing.
// Every other call goes to filter, or is allowed if filter is nil.
func WithIdleChown(filter []byte) []byte {
	if filter == nil {
		filter = fold.Encode(fold.Assemble(fold.Graph{}.Return(unix.SECCOMP_RET_ALLOW)))
	}
	return append(fold.Encode(prefix.IdleChown(abi.Native)), filter...)
}

// AsRoot changes a guard, which may be nil, and a filter's prefix so that a program takes itself for root. The calls
// that read its ids give 0, and those that set them or a file's owner do nothing. None reaches the kernel, so it gains no right.
func AsRoot(guard, filterPrefix []byte) (newGuard, newPrefix []byte) {
	ids := strings.Fields("getuid geteuid getgid getegid setuid setgid setreuid setregid setresuid setresgid setgroups")
	newGuard = append(fold.Encode(prefix.Decide(abi.Native, ids, unix.SECCOMP_RET_ERRNO)), WithIdleChown(guard)...) // errno 0 is a result of 0
	// Of two errnos the later filter's wins, and the prefix may refuse chown. getresuid answers through memory.
	return newGuard, slices.Concat(fold.Encode(prefix.IdleChown(abi.Native)), Asking([]string{"getresuid", "getresgid"}), filterPrefix)
}

// WithoutListener returns a program for gVisor's kernel, which can neither
// notify nor log. A call that program reports fails with EPERM instead.
func WithoutListener(program []byte) []byte {
	return withActions(program, unix.SECCOMP_RET_ALLOW)
}

// Watching returns a program that allows exactly what program allows, and also
// sends the allowed calls that look a path up to the listener, for [Call.Lookup]. Such
// a call that program refuses fails in the kernel, unreported, so the listener
// never has one that it could wrongly let through.
//
// An execve whose three unused arguments are zero is not watched. The sandbox's
// first is such, and comes before anybody listens.
func Watching(program []byte) ([]byte, error) {
	plain, err := fold.Decode(program)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(plain, func(in unix.SockFilter) bool { return in.Code == unix.BPF_RET|unix.BPF_A }) {
		return nil, errors.New("the filter computes its verdicts")
	}
	whole := slices.Concat(
		fold.Encode(prefix.Watch(abi.Native, uint32(len(plain)))),
		program,
		withActions(program, unix.SECCOMP_RET_USER_NOTIF),
		withActions(program, unix.SECCOMP_RET_ALLOW),
	)
	if len(whole) > unix.BPF_MAXINSNS*unix.SizeofSockFilter {
		return nil, errors.New("the filter is too long to watch through")
	}
	return whole, nil
}

// withActions copies a program, with allowed in place of each action that
// allows, and EPERM in place of each that reports.
func withActions(program []byte, allowed uint32) []byte {
	instructions, _ := fold.Decode(program) // a malformed program becomes an empty one, which no kernel loads
	for i, in := range instructions {
		if in.Code != unix.BPF_RET|unix.BPF_K {
			continue
		}
		switch in.K & unix.SECCOMP_RET_ACTION_FULL {
		case unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_LOG:
			instructions[i].K = allowed
		case unix.SECCOMP_RET_USER_NOTIF:
			instructions[i].K = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
		}
	}
	return fold.Encode(instructions)
}
