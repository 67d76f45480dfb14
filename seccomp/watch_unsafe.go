package seccomp

import (
	"bytes"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
)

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

// Watch is [Refuse] for the listener of a program made by [Watching]. A watched
// call is shown to see, and then goes ahead whatever its path was: the filter
// had already allowed it, and the path could change under us.
func Watch(listener int, see func(Lookup)) (refused string, err error) {
	var call notification
	if err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call)); err != nil {
		return "", unlessCallerGone("receive a seccomp notification", err)
	}
	how, watched := watchedCall(call.number)
	if !watched {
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
	local := unix.Iovec{Base: &text[0]}
	local.SetLen(len(text))
	remote := []unix.RemoteIovec{{Base: uintptr(address), Len: first}, {Base: uintptr(address) + uintptr(first), Len: len(text) - first}}
	n, _ := unix.ProcessVMReadv(thread, []unix.Iovec{local}, remote, 0)
	if name, _, ended := bytes.Cut(text[:max(n, 0)], []byte{0}); ended {
		return string(name)
	}
	return ""
}
