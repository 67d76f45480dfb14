package steps

import (
	"cmp"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// Take returns a descriptor that a script opened in this process, or nil if it did not.
func Take(s *script.Script, fd script.Word) *os.File {
	if s.Value(fd) <= 0 {
		return nil
	}
	return os.NewFile(uintptr(s.Value(fd)), "PID 1's")
}

// TakeHanded returns the files of Handed, where the steps were walked with this process's descriptors.
func (box *Sandbox) TakeHanded(s *script.Script) (handed []*os.File) {
	for _, fd := range box.Handed {
		handed = append(handed, Take(s, fd))
	}
	return handed
}

func hasCapability(capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err != nil || sets[0].Effective>>capability&1 != 0
}

// Listen binds a TCP socket to an IPv4 address, in this process.
func Listen(at netip.AddrPort) (*os.File, error) {
	s := script.New()
	fd := listen(s, unix.SOCK_STREAM, at, func(errno error) error { return errno })
	if err := s.Run(); err != nil {
		wire.CloseAll(Take(s, fd))
		return nil, err
	}
	return Take(s, fd), nil
}

// Connect connects a socket that does not block, and waits until its write deadline.
func Connect(socket *os.File, address unix.Sockaddr) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	// Connecting again gives the outcome of the first try.
	waitErr := raw.Write(func(fd uintptr) bool {
		err = unix.Connect(int(fd), address)
		return err != unix.EINPROGRESS && err != unix.EALREADY
	})
	if err := cmp.Or(waitErr, err); err != unix.EISCONN {
		return err
	}
	return nil
}
