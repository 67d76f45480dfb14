package script

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel enters the loop in two ways: as a program's entry, and as a signal handler.

// A Go program that is linked with -ldflags '-E jail_entry' starts in this package's assembly.
// Given these two arguments, it becomes the process of a [Remote] and never starts
// its runtime. Given any others, it starts as usual.
const (
	EntryName = "jail-init"
	// EntryVersion changes whenever the layout of a step or of the boot does.
	EntryVersion = "steps-1"
)

// The first eight bytes of each, for the assembly.
const (
	nameWord    = 'j' | 'a'<<8 | 'i'<<16 | 'l'<<24 | '-'<<32 | 'i'<<40 | 'n'<<48 | 'i'<<56 //nolint:unused // the linter does not read assembly
	versionWord = 's' | 't'<<8 | 'e'<<16 | 'p'<<24 | 's'<<32 | '-'<<40 | '1'<<48           //nolint:unused // likewise
)

// Before it starts the runtime, the entry lets the process's timers be late by timerSlack
// nanoseconds; see PR_SET_TIMERSLACK(2const). The runtime's monitor thread would otherwise
// wake every 20 microseconds throughout a short run, and only that thread could change it.
const (
	timerSlack                   = 1_000_000
	getTimerSlack, setTimerSlack = unix.PR_GET_TIMERSLACK, unix.PR_SET_TIMERSLACK
)

// callerTimerSlack is what the entry found, or 0 in a program without one.
var callerTimerSlack int

// RestoreTimerSlack adds the step by which a child gets the slack that this process started with.
func (s *Script) RestoreTimerSlack() {
	if callerTimerSlack > 0 {
		s.Try(unix.SYS_PRCTL, setTimerSlack, callerTimerSlack)
	}
}

// HasEntry reports whether a program was linked in that way, by this version.
func HasEntry(program string) bool {
	return program == "/proc/self/exe" && callerTimerSlack != 0 || beginsWithVersion(program)
}

// Sigaction is the kernel's struct sigaction, whose first word is the handler. The zero value is the default action.
type Sigaction [4]uintptr

// Ignore is the action that discards a signal.
var Ignore = Sigaction{1}

const (
	LastSignal  = 64
	SigsetBytes = LastSignal / 8
)

// SwapAction returns a signal's action in this process, and sets a new one unless that is nil.
// It goes behind the runtime's back, since os/signal cannot restore the default.
func SwapAction(signal unix.Signal, action *Sigaction) (old *Sigaction) {
	old = new(Sigaction)
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal),
		uintptr(unsafe.Pointer(action)), uintptr(unsafe.Pointer(old)), SigsetBytes, 0, 0)
	return old
}

// handlerCode is a signal handler that walks the one of handlerSteps which has the signal's number.
var (
	handlerCode  uintptr
	handlerSteps [32]step
)

// Notify returns a pipe that gets, as one byte, each of the standard signals that are named and
// not ignored. It stands in for os/signal, whose three threads would add a twentieth to a short run.
func Notify(signals ...unix.Signal) (*os.File, error) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, os.NewSyscallError("create a pipe", err)
	}
	action := SwapAction(unix.SIGSEGV, nil) // the runtime's flags put a handler on the right stack
	action[0] = handlerCode
	var caught unix.Sigset_t
	for _, signal := range signals {
		if SwapAction(signal, nil)[0] != Ignore[0] {
			write := &handlerSteps[signal]
			*write = step{trap: unix.SYS_WRITE, args: [6]uintptr{uintptr(pipe[1]), uintptr(unsafe.Pointer(&write.args[3])), 1, uintptr(signal)}}
			SwapAction(signal, action)
			caught.Val[0] |= 1 << (signal - 1)
		}
	}
	_ = unix.PthreadSigmask(unix.SIG_UNBLOCK, &caught, nil) // the caller may have blocked one, and a single thread is enough to take it
	return os.NewFile(uintptr(pipe[0]), "signals"), nil
}
