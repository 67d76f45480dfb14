package hosted

import (
	"context"
	"errors"
	"fmt"
	"net"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/gateway"
	"github.com/jail/jail/nsjail/internal/netrule"
)

// A NarrowingError says that a narrowing is malformed or cannot be enforced, and that nothing has changed.
type NarrowingError struct{ error }

// Narrow replaces what is taken away from the session's network, and ends the connections that lose by it.
// deny has addresses and CIDR blocks. allow, which wins, may also have names and *.name.
func (s *Session) Narrow(allow, deny []string) error {
	narrowing, err := netrule.ParseNarrowing(allow, deny)
	if err != nil {
		return NarrowingError{err}
	}
	err = s.backend.WhileOpen(func() error { return attachment[*gateway.Gateway](s).Narrow(narrowing) })
	if errors.Is(err, gateway.ErrBehindProxy) {
		return NarrowingError{err}
	}
	return err
}

// Dial connects to a TCP port on the session's loopback, by IPv4 or else IPv6.
func (s *Session) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	// Through the gateway's own ports, an outsider could use the sandbox's hosts and keys.
	if attachment[*gateway.Gateway](s).ListensOn(port) {
		return nil, fmt.Errorf("port %d is the gateway's: %w", port, unix.ECONNREFUSED)
	}
	socket, err := s.backend.Connect(ctx, port)
	if err != nil {
		return nil, fmt.Errorf("connect to port %d: %w", port, err)
	}
	defer socket.Close()
	return net.FileConn(socket)
}
