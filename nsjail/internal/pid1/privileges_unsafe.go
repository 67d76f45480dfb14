package pid1

import (
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/seccomp"
)

// Capabilities are what PID 1 starts with, in its own user namespace.
const Capabilities = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_SYS_RESOURCE | // build the room
	1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_KILL | // give the program its identity, and end it
	1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_CHOWN | 1<<unix.CAP_FSETID // an overlay acts as its mounter

// runtimeSignals are what it takes to make a call on every thread: SIGURG to
// stop them, and the three that the C library reserves.
var runtimeSignals = []unix.Signal{unix.SIGURG, 32, 33, 34}

// ignoreSignalsAndTracers keeps the program from tracing PID 1 or crashing it with a signal.
func ignoreSignalsAndTracers() error {
	for signal := unix.Signal(1); signal <= fork.LastSignal; signal++ {
		if !slices.Contains(runtimeSignals, signal) {
			fork.SwapAction(signal, fork.Ignore)
		}
	}
	// To ignore this one would lose the program's status. Its default is to do nothing.
	fork.SwapAction(unix.SIGCHLD, fork.Sigaction{})
	return os.NewSyscallError("forbid tracing PID 1", unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

// noCapabilities is global so that it stays where it is while psx holds its address.
var noCapabilities = struct {
	header unix.CapUserHeader
	data   [2]unix.CapUserData
}{header: unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}}

// confine leaves every thread of PID 1 with no more than the program has, under
// its filters, and deaf to every signal. No program may run before it returns.
func (r *room) confine(filters [][]byte) error {
	var calls [][4]uintptr
	if id := uintptr(r.ID); r.RemapRoot {
		calls = [][4]uintptr{{unix.SYS_SETGROUPS}, {unix.SYS_SETRESGID, id, id, id}, {unix.SYS_SETRESUID, id, id, id}}
	}
	calls = append(calls, [4]uintptr{
		unix.SYS_CAPSET, uintptr(unsafe.Pointer(&noCapabilities.header)), uintptr(unsafe.Pointer(&noCapabilities.data)),
	})
	if len(filters) == 0 {
		calls = append(calls, [4]uintptr{unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1}) // which loading a filter would do
	}
	for _, call := range calls {
		// prctl wants its spare arguments zero, and with cgo Syscall3 leaves them unset.
		if _, _, errno := psx.Syscall6(call[0], call[1], call[2], call[3], 0, 0, 0); errno != 0 {
			return os.NewSyscallError("drop PID 1's privileges", errno)
		}
		// A change of identity resets this to the host's fs.suid_dumpable.
		if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
			return os.NewSyscallError("forbid tracing PID 1", err)
		}
	}
	for _, signal := range runtimeSignals {
		fork.SwapAction(signal, fork.Ignore)
	}
	for _, filter := range filters {
		if err := seccomp.Confine(filter); err != nil {
			return wire.StepSeccomp.Wrap(err)
		}
	}
	return r.checkThreads()
}
