// Package nofile remembers the open-file limit that this process started with.
//
// Package syscall raises that limit as it initialises and does not say what it
// was. Packages initialise in the order of their paths once their imports are
// ready, so this one, which must never import syscall, runs first.
package nofile

import (
	"runtime"
	"unsafe"
)

// Soft is the soft limit that the process inherited.
var Soft = read()

//go:linkname rawSyscall6 syscall.RawSyscall6
//go:uintptrescapes
func rawSyscall6(trap, a1, a2, a3, a4, a5, a6 uintptr) (r1, r2, errno uintptr)

func read() uint64 {
	const rlimitNofile = 7
	getrlimit := uintptr(97)
	if runtime.GOARCH == "arm64" {
		getrlimit = 163
	}
	var limit struct{ soft, hard uint64 }
	rawSyscall6(getrlimit, rlimitNofile, uintptr(unsafe.Pointer(&limit)), 0, 0, 0, 0)
	return limit.soft
}
