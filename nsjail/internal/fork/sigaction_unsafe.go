package fork

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// LastSignal is the highest signal number.
const LastSignal = 64

const sigsetBytes = LastSignal / 8

// Sigaction is the kernel's struct sigaction. The zero value is the default action.
type Sigaction [4]uintptr

// Ignore is the action that discards a signal.
var Ignore = Sigaction{1}

// SwapAction sets a signal's action behind the runtime's back, since os/signal
// cannot restore the default one, and returns the action it had.
func SwapAction(signal unix.Signal, action Sigaction) (old Sigaction) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal),
		uintptr(unsafe.Pointer(&action)), uintptr(unsafe.Pointer(&old)), sigsetBytes, 0, 0)
	return old
}
