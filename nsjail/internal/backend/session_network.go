package backend

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
)

// OpenNetwork makes more sockets for the gateway. It needs [Session.WhileOpen].
func (s *Session) OpenNetwork(request wire.Network) (*wire.NetworkReady, error) {
	pid1, err := s.init.pidfd()
	if err != nil {
		return nil, err
	}
	defer pid1.Close()
	// The guest's sockets come first, since it is there that a program may hold a port.
	if s.guest != nil {
		if err := s.guest.ask(context.Background(), &wire.EngineOrder{Network: &request}); err != nil {
			return nil, err
		}
	}
	egress := request.Egress
	request.Egress = false
	ready, err := steps.OpenNetworkIn(pid1, &request)
	if err != nil || !egress {
		return ready, err
	}
	// Last, since our own name server must give up its port for good.
	if s.stopNames != nil {
		s.stopNames()
	}
	servers, err := steps.OpenNetworkIn(pid1, &wire.Network{Egress: true})
	if err != nil {
		ready.Close()
		return nil, err
	}
	ready.DNS, ready.Proxy = servers.DNS, servers.Proxy
	return ready, nil
}

// Connect returns a connection to a TCP port of the session's loopback, by IPv4 or else IPv6.
func (s *Session) Connect(ctx context.Context, port uint16) (*os.File, error) {
	if s.guest != nil {
		return s.guest.connect(ctx, port)
	}
	socket, err := s.connect(ctx, unix.AF_INET, &unix.SockaddrInet4{Addr: netrule.Loopbacks()[0].As4(), Port: int(port)})
	if errors.Is(err, unix.ECONNREFUSED) {
		if second, err := s.connect(ctx, unix.AF_INET6, &unix.SockaddrInet6{Addr: netip.IPv6Loopback().As16(), Port: int(port)}); err == nil {
			return second, nil
		}
	}
	return socket, err
}

func (s *Session) connect(ctx context.Context, family int, address unix.Sockaddr) (*os.File, error) {
	pid1, err := s.init.pidfd()
	if err != nil {
		return nil, err
	}
	defer pid1.Close()
	socket, err := steps.SocketIn(pid1, family)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.SetWriteDeadline(time.Now()) })()
	if err := steps.Connect(socket, address); err != nil {
		socket.Close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	return socket, nil
}

func (i *Init) pidfd() (*os.File, error) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	if i.reaped {
		return nil, sandbox.ErrSessionEnded
	}
	fd, err := unix.PidfdOpen(i.pid, 0)
	return os.NewFile(uintptr(fd), "PID 1"), os.NewSyscallError("find the session's PID 1", err)
}
