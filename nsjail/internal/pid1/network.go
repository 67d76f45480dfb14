package pid1

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
)

const socketFlags = unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK

// openNetwork makes the sockets that the gateway serves.
func openNetwork(request *wire.Network) (ready *wire.NetworkReady, err error) {
	ready = new(wire.NetworkReady)
	listen := func(kind int, at netip.AddrPort) *os.File {
		socket, failure := Listen(kind, at)
		if failure != nil && (at.Addr().Is4() || !errors.Is(failure, unix.EAFNOSUPPORT)) {
			err = fmt.Errorf("listen on %v in the sandbox: %w", at, failure)
		}
		return socket
	}
	loopback := netrule.Loopbacks()[0]
	if request.Egress {
		ready.DNS = listen(unix.SOCK_DGRAM, netip.AddrPortFrom(loopback, netrule.DNSPort))
		ready.Proxy = listen(unix.SOCK_STREAM, netip.AddrPortFrom(loopback, netrule.ProxyPort))
	}
	if request.Mirror {
		ready.Mirror = listen(unix.SOCK_STREAM, netip.AddrPortFrom(loopback, netrule.MirrorPort))
	}
	for _, address := range request.Listen {
		if socket := listen(unix.SOCK_STREAM, netip.MustParseAddrPort(address)); socket != nil {
			ready.Listeners = append(ready.Listeners, socket)
		}
	}
	if err != nil {
		return nil, err
	}
	for _, addr := range request.Local {
		if err := routeLocally(netip.MustParseAddr(addr)); err != nil {
			return nil, fmt.Errorf("route %s to the gateway: %w", addr, err)
		}
	}
	if request.Inward {
		gateway, theirs, err := wire.Pair("the gateway", wire.NonBlocking)
		if err != nil {
			return nil, err
		}
		ready.Inward = theirs
		go makeSockets(gateway)
	}
	return ready, nil
}

// Listen binds a socket of the given type, in the caller's network namespace.
func Listen(kind int, at netip.AddrPort) (*os.File, error) {
	family, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port())})
	if at.Addr().Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
	}
	fd, err := unix.Socket(family, kind|socketFlags, 0)
	if err != nil {
		return nil, err
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_FREEBIND, 1)
	if kind == unix.SOCK_STREAM {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
		// A host's default may pace its packets, which only slows a loopback.
		_ = unix.SetsockoptString(fd, unix.SOL_TCP, unix.TCP_CONGESTION, "reno")
	}
	if err = unix.Bind(fd, address); err == nil && kind == unix.SOCK_STREAM {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), at.String()), nil
}

// routeLocally is "ip route add local ADDR dev lo". Giving the loopback that
// address instead would change which families getaddrinfo answers with.
func routeLocally(addr netip.Addr) error {
	const loopbackIndex = 1
	family, order := byte(unix.AF_INET6), binary.NativeEndian
	if addr.Is4() {
		family = unix.AF_INET
	}
	message := append(make([]byte, unix.NLMSG_HDRLEN),
		family, byte(addr.BitLen()), 0, 0, unix.RT_TABLE_LOCAL, unix.RTPROT_BOOT, unix.RT_SCOPE_HOST, unix.RTN_LOCAL, 0, 0, 0, 0)
	attribute := func(kind uint16, value []byte) {
		message = append(order.AppendUint16(order.AppendUint16(message, uint16(unix.SizeofRtAttr+len(value))), kind), value...)
	}
	attribute(unix.RTA_DST, addr.AsSlice())
	attribute(unix.RTA_OIF, order.AppendUint32(nil, loopbackIndex))
	order.PutUint32(message, uint32(len(message)))
	order.PutUint16(message[4:], unix.RTM_NEWROUTE)
	order.PutUint16(message[6:], unix.NLM_F_REQUEST|unix.NLM_F_CREATE|unix.NLM_F_ACK)

	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, message); err != nil {
		return err
	}
	if _, err := unix.Read(fd, message); err != nil {
		return err
	}
	if code := int32(order.Uint32(message[unix.NLMSG_HDRLEN:])); code != 0 {
		return unix.Errno(-code)
	}
	return nil
}

// makeSockets gives the gateway sockets that belong to the sandbox, for it to connect.
func makeSockets(gateway *wire.Conn) {
	for request := new(wire.SocketRequest); gateway.Receive(request) == nil; {
		family, made := unix.AF_INET, new(wire.SocketReply)
		if request.IPv6 {
			family = unix.AF_INET6
		}
		if fd, err := unix.Socket(family, unix.SOCK_STREAM|socketFlags, 0); err == nil {
			made.Socket = os.NewFile(uintptr(fd), "inward")
		}
		_ = gateway.Send(made)
		wire.CloseAll(made.Socket)
	}
}
