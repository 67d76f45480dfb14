package seccomp

import (
	"encoding/binary"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
)

// A pathCall looks a path up. With at, a folder's descriptor comes before the path.
type pathCall struct {
	name      string
	at, opens bool
}

var pathCalls = [...]pathCall{
	{"open", false, true}, {"openat", true, true}, {"openat2", true, true}, {"execve", false, true}, {"execveat", true, true},
	{"stat", false, false}, {"lstat", false, false}, {"newfstatat", true, false}, {"statx", true, false},
	{"access", false, false}, {"faccessat", true, false}, {"faccessat2", true, false}, {"chdir", false, false},
}

func watchedCall(number uint32) (pathCall, bool) {
	name := abi.Native.Name(number)
	if i := slices.IndexFunc(pathCalls[:], func(call pathCall) bool { return call.name == name }); i >= 0 {
		return pathCalls[i], true
	}
	return pathCall{}, false
}

// Offsets in struct seccomp_data.
const (
	numberOffset = 0
	archOffset   = 4
	argsOffset   = 16
)

// Watching returns a program that allows exactly what program allows, and also
// sends the allowed calls that look a path up to the listener, for [Watch]. Such
// a call that program refuses fails in the kernel, unreported, so the listener
// never has one that it could wrongly let through.
//
// An execve whose three unused arguments are zero is not watched. The sandbox's
// first is such, and comes before anybody listens.
func Watching(program []byte) ([]byte, error) {
	plain := make([]unix.SockFilter, len(program)/unix.SizeofSockFilter)
	if _, err := binary.Decode(program, binary.NativeEndian, plain); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(plain, func(step unix.SockFilter) bool { return step.Code == unix.BPF_RET|unix.BPF_A }) {
		return nil, errors.New("the filter computes its verdicts")
	}
	whole := slices.Concat(chooser(len(plain)), plain,
		withVerdicts(plain, unix.SECCOMP_RET_USER_NOTIF), withVerdicts(plain, unix.SECCOMP_RET_ALLOW))
	if len(whole) > unix.BPF_MAXINSNS {
		return nil, errors.New("the filter is too long to watch through")
	}
	return binary.Append(nil, binary.NativeEndian, whole)
}

// withVerdicts copies a program, with allowed in place of each verdict that
// allows, and an errno in place of each that reports.
func withVerdicts(program []unix.SockFilter, allowed uint32) []unix.SockFilter {
	program = slices.Clone(program)
	for i, step := range program {
		switch action := step.K & unix.SECCOMP_RET_ACTION_FULL; {
		case step.Code != unix.BPF_RET|unix.BPF_K:
		case action == unix.SECCOMP_RET_ALLOW, action == unix.SECCOMP_RET_LOG:
			program[i].K = allowed
		case action == unix.SECCOMP_RET_USER_NOTIF:
			program[i].K = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
		}
	}
	return program
}

// chooser jumps to one of three programs that follow it, each of that length:
// for other calls, for watched ones, and for the execve that is not watched.
func chooser(length int) (steps []unix.SockFilter) {
	const next, other, watched, unwatched = 0, 1, 2, 3 // labels, until the distances are known
	load := func(offset uint32) {
		steps = append(steps, unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset})
	}
	branch := func(value uint32, equal, otherwise uint8) {
		steps = append(steps, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jt: equal, Jf: otherwise})
	}
	load(archOffset)
	branch(abi.Native.Audit(), next, other)
	load(numberOffset)
	for _, call := range pathCalls {
		if number, ok := abi.Native.Number(call.name); ok && number != unix.SYS_EXECVE {
			branch(number, watched, next)
		}
	}
	branch(unix.SYS_EXECVE, next, other)
	for word := range uint32(6) {
		load(argsOffset + 3*8 + 4*word)
		branch(0, next, watched)
	}
	steps[len(steps)-1].Jt = unwatched
	for i := range steps {
		end := uint8(len(steps) - i - 1)
		distance := [...]uint8{next: 0, other: end, watched: end + 1, unwatched: end + 2}
		steps[i].Jt, steps[i].Jf = distance[steps[i].Jt], distance[steps[i].Jf]
	}
	for n := range 3 {
		steps = append(steps, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JA, K: uint32(2 - n + n*length)})
	}
	return steps
}
