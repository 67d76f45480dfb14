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
	watching := slices.Clone(plain)
	for i, step := range watching {
		switch action := step.K & unix.SECCOMP_RET_ACTION_FULL; {
		case step.Code == unix.BPF_RET|unix.BPF_A:
			return nil, errors.New("the filter computes its verdicts")
		case step.Code != unix.BPF_RET|unix.BPF_K:
		case action == unix.SECCOMP_RET_ALLOW, action == unix.SECCOMP_RET_LOG:
			watching[i].K = unix.SECCOMP_RET_USER_NOTIF
		case action == unix.SECCOMP_RET_USER_NOTIF:
			watching[i].K = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
		}
	}
	whole := slices.Concat(chooser(len(plain)), plain, watching)
	if len(whole) > unix.BPF_MAXINSNS {
		return nil, errors.New("the filter is too long to double")
	}
	return binary.Append(nil, binary.NativeEndian, whole)
}

// chooser falls through for a call that is not watched, and for one that is
// skips that many instructions.
func chooser(skip int) (steps []unix.SockFilter) {
	const next, watch, pass = 0, 1, 2 // labels, until the length is known
	load := func(offset uint32) {
		steps = append(steps, unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset})
	}
	branch := func(value uint32, equal, otherwise uint8) {
		steps = append(steps, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jt: equal, Jf: otherwise})
	}
	load(archOffset)
	branch(abi.Native.Audit(), next, pass)
	load(numberOffset)
	for _, call := range pathCalls {
		if number, ok := abi.Native.Number(call.name); ok && number != unix.SYS_EXECVE {
			branch(number, watch, next)
		}
	}
	branch(unix.SYS_EXECVE, next, pass)
	for word := range uint32(6) {
		load(argsOffset + 3*8 + 4*word)
		branch(0, next, watch)
	}
	steps[len(steps)-1].Jt = pass
	for i := range steps {
		distance := [...]uint8{next: 0, watch: uint8(len(steps) - i - 1), pass: uint8(len(steps) - i)}
		steps[i].Jt, steps[i].Jf = distance[steps[i].Jt], distance[steps[i].Jf]
	}
	return append(steps, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JA, K: uint32(skip)})
}
