package pid1

import (
	"runtime"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/jail/jail/nsjail/internal/wire"
)

const createNamespaces = "create the namespaces"

// makeNetwork has another thread start on a network namespace with only a
// loopback. enter waits for it, and moves every thread in.
func makeNetwork() (enter func() error) {
	var namespace int
	made := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		var err error
		namespace, err = unshareNetwork()
		made <- err
	}()
	return func() error {
		if err := <-made; err != nil {
			return err
		}
		defer unix.Close(namespace)
		if _, _, errno := psx.Syscall3(unix.SYS_SETNS, uintptr(namespace), unix.CLONE_NEWNET, 0); errno != 0 {
			return wire.StepNamespaces.Fail(createNamespaces, errno)
		}
		return nil
	}
}

// unshareNetwork returns a descriptor for this thread's new namespace.
func unshareNetwork() (int, error) {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return -1, wire.StepNamespaces.Fail(createNamespaces, err)
	}
	const action = "raise the loopback"
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, wire.StepLoopback.Fail(action, err)
	}
	defer unix.Close(socket)
	request, _ := unix.NewIfreq("lo")
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request); err != nil {
		return -1, wire.StepLoopback.Fail(action, err)
	}
	namespace, err := unix.IoctlRetInt(socket, unix.SIOCGSKNS)
	if err != nil {
		return -1, wire.StepNamespaces.Fail(createNamespaces, err)
	}
	return namespace, nil
}
