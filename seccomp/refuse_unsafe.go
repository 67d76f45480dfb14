package seccomp

import (
	"errors"
	"os"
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
	flags uint32 // CONTINUE only for a call that the filter allows
}

// Refuse takes one notification from a filter's listener and fails the call:
// with EAFNOSUPPORT if it makes a socket, else with EPERM. It returns the
// call's name, with the decisive argument where there is one: "mount",
// "socket(AF_VSOCK)". A program cannot make up names: they come from a fixed
// set. An empty name with no error means that the caller died, or was
// interrupted by a signal, before it got the answer.
//
// Refuse may block unless poll has reported POLLIN on the listener.
func Refuse(listener int) (what string, err error) {
	var call notification
	if err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call)); err != nil {
		return "", unlessCallerGone("receive a seccomp notification", err)
	}
	return refuse(listener, &call)
}

func refuse(listener int, call *notification) (what string, err error) {
	name := abi.Native.Name(call.number)
	answer := response{id: call.id, errno: -int32(abi.ReportedErrno(name))}
	if err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer)); err != nil {
		return "", unlessCallerGone("answer a seccomp notification", err)
	}
	return describe(name, call.args), nil
}

func unlessCallerGone(step string, err error) error {
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return os.NewSyscallError(step, err)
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
