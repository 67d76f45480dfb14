package wasm

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// dieOfSignals gives signals their default actions. A module can catch none,
// and Go would ignore some and print its stacks on others.
func dieOfSignals() {
	const sigsetBytes = 8
	var byDefault [4]uint64
	for _, signal := range []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM} {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&byDefault)), 0, sigsetBytes, 0, 0)
	}
}
