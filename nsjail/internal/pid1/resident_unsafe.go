package pid1

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"
)

// adminOnly is global for the same reason as noCapabilities.
var adminOnly = [2]unix.CapUserData{{Effective: 1 << unix.CAP_SYS_ADMIN, Permitted: 1 << unix.CAP_SYS_ADMIN}}

// dropAllButAdmin leaves PID 1 what it takes to start a child in a version 2
// cgroup: the caller's effective user, and the right to make a namespace.
func (r *room) dropAllButAdmin() error {
	const unchanged = ^uintptr(0)
	var calls [][4]uintptr
	if id := uintptr(r.ID); r.Stranger {
		calls = [][4]uintptr{{unix.SYS_SETGROUPS}, {unix.SYS_SETRESGID, id, id, id}, {unix.SYS_SETRESUID, id, unchanged, unchanged}}
	}
	calls = append(calls,
		[4]uintptr{unix.SYS_CAPSET, uintptr(unsafe.Pointer(&noCapabilities.header)), uintptr(unsafe.Pointer(&adminOnly))},
		[4]uintptr{unix.SYS_PRCTL, unix.PR_SET_DUMPABLE})
	for _, call := range calls {
		if _, _, errno := psx.Syscall3(call[0], call[1], call[2], call[3]); errno != 0 {
			return os.NewSyscallError("drop PID 1's privileges", errno)
		}
	}
	return nil
}
