package seccomp

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
)

// InitIDs is the first id that the program's processes may have. Those below
// it are for PID 1's threads, which is how [Shield] knows them.
const InitIDs = abi.InitIDs

// Shield returns a program that keeps every call which names a process from
// altering PID 1, and the core limit from being changed. It needs no listener,
// and may be stacked with any other filter.
func Shield() []byte {
	program, _ := embedded("shield")
	return program
}

// Init returns the filter of a PID 1 that has forked its one program.
func Init() []byte {
	program, _ := embedded("init")
	return program
}

// SessionInit returns the filter of a PID 1 that forks commands under the built-in profiles.
func SessionInit() []byte {
	program, _ := embedded("session-init")
	return program
}

// WasmEngine returns a program that refuses sockets, new processes and tracing.
func WasmEngine() []byte {
	program, _ := embedded("wasm-engine")
	return program
}

// NoReserving returns a program that refuses to allocate disk space without writing it.
func NoReserving() []byte {
	program, _ := embedded("no-reserving")
	return program
}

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
