package seccomp

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
)

// notification is struct seccomp_notif.
type notification struct {
	id     uint64
	thread uint32
	_      uint32 // flags
	number uint32
	_      uint32 // architecture: the filter has killed any foreign caller
	_      uint64 // instruction pointer
	args   [6]uint64
}

// response is struct seccomp_notif_resp.
type response struct {
	id    uint64
	_     int64 // return value
	errno int32
	flags uint32
}

// A Call is a system call that a filter has sent to its listener. Its thread waits for one of
// [Call.Refuse], [Call.Continue] and [Call.Return]. It may die, or be interrupted by a signal, at any time.
type Call struct {
	// Name is from a fixed set, so a program cannot make one up. It is empty for an unknown number.
	Name string
	Args [6]uint64
	// Proc is the thread's folder in the caller's /proc.
	Proc string

	listener int
	raw      notification
}

// Receive takes one call from a filter's listener. It may block unless poll has reported POLLIN.
// It returns neither a call nor an error if the thread has stopped waiting.
func Receive(listener int) (*Call, error) {
	c := &Call{listener: listener}
	if err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c.raw)); errors.Is(err, unix.ENOENT) {
		return nil, nil
	} else if err != nil {
		return nil, os.NewSyscallError("receive a seccomp notification", err)
	}
	c.Name, c.Args, c.Proc = abi.Native.Name(c.raw.number), c.raw.args, "/proc/"+strconv.Itoa(int(c.raw.thread))
	return c, nil
}

// Refuse fails the call: with EAFNOSUPPORT if it makes a socket, else with EPERM. If the thread gets that answer,
// it returns the call's name, with the decisive argument where there is one: "mount", "socket(AF_VSOCK)".
func (c *Call) Refuse() string {
	if !c.Return(abi.ReportedErrno(c.Name)) {
		return ""
	}
	return describe(c.Name, c.Args)
}

// Return ends the call without making it: with an errno, or with success if that is 0. It reports whether the thread still waited.
func (c *Call) Return(errno unix.Errno) bool { return c.answer(response{errno: -int32(errno)}) }

// Continue has the kernel make the call. It is only for one that the profile allows
// whatever its arguments point at, since the program can change that meanwhile.
func (c *Call) Continue() { c.answer(response{flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}) }

func (c *Call) answer(answer response) bool {
	answer.id = c.raw.id
	return ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer)) == nil
}

// IsWaiting must be asked between opening something under Proc and using it. If the
// thread has died, its id may have gone to another process; see seccomp_unotify(2).
func (c *Call) IsWaiting() bool {
	return ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&c.raw.id)) == nil
}

func ioctl(fd int, request uintptr, arg unsafe.Pointer) error {
	for {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(arg))
		if errno == 0 {
			return nil
		}
		if errno != unix.EINTR {
			return errno
		}
	}
}

// ReturnSysinfo ends a call of sysinfo(2) with info, and reports whether it could.
func (c *Call) ReturnSysinfo(info *unix.Sysinfo_t) bool {
	return c.returnData(unsafe.Slice((*byte)(unsafe.Pointer(info)), unsafe.Sizeof(*info)), c.Args[0])
}

// ReturnRootIDs ends a call of getresuid(2) or getresgid(2) with three zeros, and reports whether it could.
func (c *Call) ReturnRootIDs() bool { return c.returnData(make([]byte, 4), c.Args[:3]...) }

// returnData writes data at each address of the thread's, and ends the call with success.
func (c *Call) returnData(data []byte, addresses ...uint64) bool {
	// Unlike process_vm_writev(2), this file stays with the process that it was opened for.
	memory, err := unix.Open(c.Proc+"/mem", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(memory)
	if !c.IsWaiting() {
		return false
	}
	for _, address := range addresses {
		if n, _ := unix.Pwrite(memory, data, int64(address)); n != len(data) {
			return false
		}
	}
	return c.Return(0)
}

// ReadPath reads a path from the thread's memory, or returns nothing.
func (c *Call) ReadPath(address uint64) string {
	// In two parts, so that an unmapped second page does not fail the first.
	const page = 4096
	var text [unix.PathMax]byte
	first := int(page - address%page)
	local := []unix.Iovec{{Base: &text[0], Len: unix.PathMax}}
	remote := []unix.RemoteIovec{{Base: uintptr(address), Len: first}, {Base: uintptr(address) + uintptr(first), Len: len(text) - first}}
	n, _ := unix.ProcessVMReadv(int(c.raw.thread), local, remote, 0)
	if name, _, ended := bytes.Cut(text[:max(n, 0)], []byte{0}); ended && c.IsWaiting() {
		return string(name)
	}
	return ""
}
