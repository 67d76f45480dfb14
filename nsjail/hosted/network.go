package hosted

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/gateway"
	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/pid1/steps"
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
func (s *Session) Dial(ctx context.Context, port uint16) (conn net.Conn, err error) {
	// Through the gateway's own ports, an outsider could use the sandbox's hosts and keys.
	if attachment[*gateway.Gateway](s).ListensOn(port) {
		return nil, fmt.Errorf("port %d is the gateway's: %w", port, unix.ECONNREFUSED)
	}
	conn, err = s.connect(ctx, unix.AF_INET, &unix.SockaddrInet4{Addr: netrule.Loopbacks()[0].As4(), Port: int(port)})
	if errors.Is(err, unix.ECONNREFUSED) {
		if second, err := s.connect(ctx, unix.AF_INET6, &unix.SockaddrInet6{Addr: netip.IPv6Loopback().As16(), Port: int(port)}); err == nil {
			return second, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("connect to port %d: %w", port, err)
	}
	return conn, nil
}

func (s *Session) connect(ctx context.Context, family int, address unix.Sockaddr) (net.Conn, error) {
	socket, err := s.backend.Socket(family)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.SetWriteDeadline(time.Now()) })()
	if err := steps.Connect(socket, address); err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return net.FileConn(socket)
}
