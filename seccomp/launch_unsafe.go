package seccomp

import (
	"embed"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

//go:embed programs/*.bpf
var programs embed.FS

// embedded returns nil on architectures other than amd64 and arm64.
func embedded(name string) []byte {
	program, _ := programs.ReadFile("programs/" + name + "." + runtime.GOARCH + ".bpf")
	return program
}

func IsBuiltin(profile string) bool { return profile == "default" || profile == "strict" }

// Builtin returns the program of the profile "default" or "strict", as the
// bytes of a struct sock_filter[], to load with SECCOMP_FILTER_FLAG_NEW_LISTENER.
// With noSetID it also refuses every way to create a set-id file or a file
// capability. ok is false for any other name, and on architectures other than
// amd64 and arm64.
func Builtin(name string, noSetID bool) (program []byte, ok bool) {
	if !IsBuiltin(name) {
		return nil, false
	}
	if noSetID {
		name += "-nosetid"
	}
	program = embedded(name)
	return program, program != nil
}

// Shield returns a program that keeps every call which names a process from
// altering PID 1, and the core limit from being changed. It needs no listener,
// and may be stacked with any other filter.
func Shield() []byte { return embedded("shield") }

// Init returns the filter of a PID 1 that has forked its one program, and ScriptedInit that of one with no Go runtime.
func Init() []byte         { return embedded("init") }
func ScriptedInit() []byte { return embedded("scripted-init") }

// Confine sets no_new_privs and loads a program, on every thread of this process.
func Confine(program []byte) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("set no_new_privs", err)
	}
	filter := unix.SockFprog{
		Len:    uint16(len(program) / unix.SizeofSockFilter),
		Filter: (*unix.SockFilter)(unsafe.Pointer(unsafe.SliceData(program))),
	}
	// TSYNC carries no_new_privs to the other threads too.
	const flags = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	if _, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&filter))); errno != 0 {
		return os.NewSyscallError("load the seccomp filter", errno)
	}
	return nil
}

// WithShield joins [Shield] and a program that is made from a built-in profile, since
// loading each filter takes as long as several mounts. Stacked, the two would decide alike.
func WithShield(program []byte) []byte { return append(asPrefix(Shield()), program...) }

// AskSysinfo returns a prefix that sends sysinfo(2) to the listener, and OwnIDsOnly
// one under which giving a file away is EPERM, where an unmapped id would make it EINVAL.
func AskSysinfo() []byte { return asPrefix(embedded("ask-sysinfo")) }
func OwnIDsOnly() []byte { return asPrefix(embedded("own-ids-only")) }

// asPrefix changes a program so that, wherever it would allow a call, it jumps to whatever follows it.
func asPrefix(program []byte) []byte {
	instructions := unsafe.Slice((*unix.SockFilter)(unsafe.Pointer(unsafe.SliceData(program))), len(program)/unix.SizeofSockFilter)
	for i, in := range instructions {
		if in.Code == unix.BPF_RET|unix.BPF_K && in.K == unix.SECCOMP_RET_ALLOW {
			instructions[i] = unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JA, K: uint32(len(instructions) - i - 1)}
		}
	}
	return program
}
