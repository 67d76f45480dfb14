package egress

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/wire"
)

// inboundDialer connects to the sandbox's loopback, with sockets that its PID 1 makes.
type inboundDialer struct {
	mutex sync.Mutex
	pid1  *wire.Conn
}

func (g *gateway) servePublished(client *net.TCPConn, sandbox *inboundDialer, port uint16) {
	flow := flowKey{netrule.Target{Host: netrule.Localhost, Port: port}, true}
	server, err := sandbox.dial(&unix.SockaddrInet4{Addr: netrule.Loopbacks()[0].As4(), Port: int(port)})
	if err != nil {
		if second, err6 := sandbox.dial(&unix.SockaddrInet6{Addr: netip.IPv6Loopback().As16(), Port: int(port)}); err6 == nil {
			server, err = second, nil
		}
	}
	g.traffic.opened(flow, err)
	if err != nil {
		reset(client)
		return
	}
	g.relay(server, client, flow, nil)
}

func (in *inboundDialer) dial(address unix.Sockaddr) (net.Conn, error) {
	_, ipv6 := address.(*unix.SockaddrInet6)
	var made wire.SocketReply
	in.mutex.Lock()
	answered := in.pid1.Send(&wire.SocketRequest{IPv6: ipv6}) == nil && in.pid1.Receive(&made) == nil
	in.mutex.Unlock()
	if !answered || made.Socket == nil {
		return nil, errors.New("the sandbox gave no socket")
	}
	defer made.Socket.Close()
	_ = made.Socket.SetWriteDeadline(time.Now().Add(dialTime))
	if err := steps.Connect(made.Socket, address); err != nil {
		return nil, err
	}
	return net.FileConn(made.Socket)
}
