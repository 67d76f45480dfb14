package pid1

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/wire"
)

// openInward returns the gateway's end of [wire.NetworkReady.Inward].
func openInward() (*os.File, error) {
	gateway, theirs, err := wire.Pair("the gateway", wire.NonBlocking)
	if err == nil {
		go makeSockets(gateway)
	}
	return theirs, err
}

// makeSockets gives the gateway sockets that belong to the sandbox, for it to connect.
func makeSockets(gateway *wire.Conn) {
	for request := new(wire.SocketRequest); gateway.Receive(request) == nil; {
		family, made := unix.AF_INET, new(wire.SocketReply)
		if request.IPv6 {
			family = unix.AF_INET6
		}
		if fd, err := unix.Socket(family, unix.SOCK_STREAM|steps.SocketFlags, 0); err == nil {
			made.Socket = os.NewFile(uintptr(fd), "inward")
		}
		_ = gateway.Send(made)
		wire.CloseAll(made.Socket)
	}
}
