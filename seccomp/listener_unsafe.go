package seccomp

import (
	"bytes"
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

// A Lookup is a path that a waiting thread is about to use.
type Lookup struct {
	// Thread is in the caller's pid namespace.
	Thread int
	// Dir is the thread's descriptor that a relative Path starts from, or AT_FDCWD.
	Dir  int
	Path string
	// Opens says that the call reads or runs the file, and does not only ask about it.
	Opens bool
	// Creates says that it makes the file if there is none.
	Creates bool
}

// Answer takes one notification from a filter's listener and fails the call:
// with EAFNOSUPPORT if it makes a socket, else with EPERM. It returns the
// call's name, with the decisive argument where there is one: "mount",
// "socket(AF_VSOCK)". A program cannot make up names: they come from a fixed
// set. An empty name with no error means that the caller died, or was
// interrupted by a signal, before it got the answer. Answer may block unless
// poll has reported POLLIN on the listener.
//
// see must be nil unless [Watching] made the program. Then a watched call is
// shown to see, has no name, and goes ahead whatever its path was: the filter
// had already allowed it, and the path could change under us.
func Answer(listener int, see func(Lookup)) (refused string, err error) {
	var call notification
	if err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call)); err != nil {
		return "", unlessCallerGone("receive a seccomp notification", err)
	}
	how, watched := watchedCall(call.number)
	if see == nil || !watched {
		return refuse(listener, &call)
	}
	lookup := Lookup{Thread: int(call.thread), Dir: unix.AT_FDCWD, Opens: how.Opens}
	args := call.args[:]
	if how.At {
		lookup.Dir, args = int(int32(args[0])), args[1:]
	}
	lookup.Creates = (how.Name == "open" || how.Name == "openat") && args[1]&unix.O_CREAT != 0
	lookup.Path = readString(lookup.Thread, args[0])
	// If the thread has died, its id may have been reused; see seccomp_unotify(2).
	if lookup.Path != "" && ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&call.id)) == nil {
		see(lookup)
	}
	answer := response{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	return "", unlessCallerGone("answer a seccomp notification", ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer)))
}

func refuse(listener int, call *notification) (what string, err error) {
	name := abi.Native.Name(call.number)
	answer := response{id: call.id, errno: -int32(abi.ReportedErrno(name))}
	if err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer)); err != nil {
		return "", unlessCallerGone("answer a seccomp notification", err)
	}
	return describe(name, call.args), nil
}

func watchedCall(number uint32) (abi.PathCall, bool) {
	name := abi.Native.Name(number)
	for _, call := range abi.PathCalls {
		if call.Name == name {
			return call, true
		}
	}
	return abi.PathCall{}, false
}

// readString reads a path from another process, or returns nothing.
func readString(thread int, address uint64) string {
	// In two parts, so that an unmapped second page does not fail the first.
	const page = 4096
	var text [unix.PathMax]byte
	first := int(page - address%page)
	local := []unix.Iovec{{Base: &text[0], Len: unix.PathMax}}
	remote := []unix.RemoteIovec{{Base: uintptr(address), Len: first}, {Base: uintptr(address) + uintptr(first), Len: len(text) - first}}
	n, _ := unix.ProcessVMReadv(thread, local, remote, 0)
	if name, _, ended := bytes.Cut(text[:max(n, 0)], []byte{0}); ended {
		return string(name)
	}
	return ""
}
