package fork

import (
	"encoding/binary"
	"reflect"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

const CallBytes = unsafe.Sizeof(call{})

// Add appends a call and returns its position. Each argument is an int, a uintptr,
// a string, a []string, a []byte, a [Struct], or a pointer to a value without pointers.
func (c *Checklist) Add(action string, trap uintptr, args ...any) int {
	return c.AddStep(wire.StepOther, action, trap, args...)
}

// AddStep is Add for a call whose failure is told apart from others.
func (c *Checklist) AddStep(step wire.Step, action string, trap uintptr, args ...any) int {
	c.labels = append(c.labels, label{step, action})
	next := call{trap: trap}
	for i, arg := range args {
		next.args[i] = c.word(arg)
	}
	c.calls = append(c.calls, next)
	return len(c.calls) - 1
}

func (c *Checklist) word(arg any) uintptr {
	var data []byte
	switch arg := arg.(type) {
	case int:
		return uintptr(arg)
	case uintptr:
		return arg
	case []byte:
		data = arg
	case string:
		if strings.Contains(arg, "\x00") {
			c.err = c.Failure(len(c.labels)-1, unix.EINVAL)
		}
		data = append([]byte(arg), 0)
	case []string:
		data = append(words(c, arg), make([]byte, 8)...)
	case Struct:
		data = words(c, arg)
	default:
		pointer := reflect.ValueOf(arg)
		data = unsafe.Slice((*byte)(pointer.UnsafePointer()), pointer.Type().Elem().Size())
	}
	if c.Place != nil {
		return c.Place(data)
	}
	c.keep = append(c.keep, data)
	return uintptr(unsafe.Pointer(unsafe.SliceData(data)))
}

func words[T any](c *Checklist, args []T) (data []byte) {
	for _, arg := range args {
		data = binary.NativeEndian.AppendUint64(data, uint64(c.word(arg)))
	}
	return data
}

// OrElse makes the last call a fallback, made only if the one before it fails with errno.
func (c *Checklist) OrElse(errno unix.Errno) {
	first := &c.calls[len(c.calls)-2]
	first.excused, first.skip = -uintptr(errno), CallBytes
}

// ResetSignals gives every signal its default action and unblocks it.
func (c *Checklist) ResetSignals() {
	zero := new(Sigaction)
	for signal := 1; signal <= LastSignal; signal++ {
		if signal != int(unix.SIGKILL) && signal != int(unix.SIGSTOP) {
			c.Add("reset signals", unix.SYS_RT_SIGACTION, signal, zero, 0, sigsetBytes)
		}
	}
	c.Add("reset signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, zero, 0, sigsetBytes)
}

func (c *Checklist) SetLimit(resource int, limit unix.Rlimit) {
	c.Add("set a resource limit", unix.SYS_PRLIMIT64, 0, resource, &limit, 0)
}

// SetCapabilities makes mask the effective, permitted and inheritable sets.
func (c *Checklist) SetCapabilities(mask uint32) {
	c.Add("set capabilities", unix.SYS_CAPSET, &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3},
		&[2]unix.CapUserData{{Effective: mask, Permitted: mask, Inheritable: mask}})
}

// LoadFilter loads a seccomp program. With SECCOMP_FILTER_FLAG_NEW_LISTENER
// the Result at the returned position is the listener.
func (c *Checklist) LoadFilter(program []byte, flags int) int {
	return c.AddStep(wire.StepSeccomp, "load the seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, SockFprog(program))
}

// SockFprog is the struct by which seccomp(2) takes a program.
func SockFprog(program []byte) Struct { return Struct{len(program) / unix.SizeofSockFilter, program} }

func (c *Checklist) Exec(path string, args, env []string) {
	c.AddStep(wire.StepExec, "execute", unix.SYS_EXECVE, path, args, env)
}

func (c *Checklist) Exit() { c.Add("exit", unix.SYS_EXIT_GROUP, 0) }

// SwapAction sets a signal's action in this process, and returns the old one.
// It goes behind the runtime's back, since os/signal cannot restore the default.
func SwapAction(signal unix.Signal, action Sigaction) (old Sigaction) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal),
		uintptr(unsafe.Pointer(&action)), uintptr(unsafe.Pointer(&old)), sigsetBytes, 0, 0)
	return old
}
