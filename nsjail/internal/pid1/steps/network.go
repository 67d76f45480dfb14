package steps

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// SocketFlags are those of every socket that is made for the gateway.
const SocketFlags = unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK

// openNetwork makes the sockets that the gateway serves, but for Inward.
func (box *Sandbox) openNetwork(s *script.Script) {
	request := box.Network
	ready := &wire.NetworkReady{Listeners: make([]*os.File, len(request.Listen))}
	box.ready.Network = ready
	listenInto := func(place **os.File, kind int, at netip.AddrPort) {
		box.hand(place, listen(s, kind, at, func(errno error) error { return fmt.Errorf("listen on %v in the sandbox: %w", at, errno) }))
	}
	loopback := netrule.Loopbacks()[0]
	if request.Egress {
		listenInto(&ready.DNS, unix.SOCK_DGRAM, netip.AddrPortFrom(loopback, netrule.DNSPort))
		listenInto(&ready.Proxy, unix.SOCK_STREAM, netip.AddrPortFrom(loopback, netrule.ProxyPort))
	}
	if request.Mirror {
		listenInto(&ready.Mirror, unix.SOCK_STREAM, netip.AddrPortFrom(loopback, netrule.MirrorPort))
	}
	for i, address := range request.Listen {
		listenInto(&ready.Listeners[i], unix.SOCK_STREAM, netip.MustParseAddrPort(address))
	}
	for _, addr := range request.Local {
		routeLocally(s, netip.MustParseAddr(addr))
	}
}

// OpenNetworkIn makes those sockets in a sandbox that is running, whose PID 1 has no capability left to bind a low
// port. A child of ours enters its namespaces, where their owner has them all; see user_namespaces(7).
func OpenNetworkIn(pid1 *os.File, request *wire.Network) (*wire.NetworkReady, error) {
	s, box := script.New(), &Sandbox{Setup: &wire.Setup{Network: request}}
	child := fork.Add(s, unix.CLONE_FILES|unix.CLONE_VFORK, nil, func(fork.Child) {
		s.Call(fork.Doing("enter the session's network"), unix.SYS_SETNS, s.File(pid1), unix.CLONE_NEWUSER|unix.CLONE_NEWNET)
		box.openNetwork(s)
	})
	err := s.Run()
	if pid := s.Value(child.PID); pid != 0 {
		fork.Reap(pid)
	}
	return box.takeNetwork(s, err)
}

// OpenNetworkHere makes those sockets in a guest, whose agent has the capabilities for it. gVisor has
// no local routes, so with byAddress the loopback is given the addresses instead.
func OpenNetworkHere(request wire.Network, byAddress bool) (*wire.NetworkReady, error) {
	s, box := script.New(), &Sandbox{Setup: &wire.Setup{Network: &request}}
	if byAddress {
		for _, addr := range request.Local {
			addAddresses(s, netip.MustParseAddr(addr))
		}
		request.Local = nil
	}
	box.openNetwork(s)
	return box.takeNetwork(s, s.Run())
}

// takeNetwork returns the sockets that a script has made, or closes them if it failed.
func (box *Sandbox) takeNetwork(s *script.Script, failure error) (*wire.NetworkReady, error) {
	ready := box.Ready(s, 0, box.TakeHanded(s)).Network
	if failure != nil {
		ready.Close()
		return nil, failure
	}
	return ready, nil
}

// SocketIn makes an unconnected TCP socket in a running sandbox, in the way of [OpenNetworkIn].
func SocketIn(pid1 *os.File, family int) (*os.File, error) {
	s := script.New()
	var fd script.Word
	child := fork.Add(s, unix.CLONE_FILES|unix.CLONE_VFORK, nil, func(fork.Child) {
		s.Call(fork.Doing("enter the session's network"), unix.SYS_SETNS, s.File(pid1), unix.CLONE_NEWUSER|unix.CLONE_NEWNET)
		fd = s.Call(fork.Doing("make a socket"), unix.SYS_SOCKET, family, unix.SOCK_STREAM|SocketFlags)
	})
	err := s.Run()
	if pid := s.Value(child.PID); pid != 0 {
		fork.Reap(pid)
	}
	return Take(s, fd), err
}

// listen binds a socket of the given type. On a host without IPv6, one of that family is left an error.
func listen(s *script.Script, kind int, at netip.AddrPort, explain script.Explain) (fd script.Word) {
	family, addressAt, address := unix.AF_INET6, 8, make([]byte, unix.SizeofSockaddrInet6)
	if at.Addr().Is4() {
		family, addressAt = unix.AF_INET, 4
	}
	binary.NativeEndian.PutUint16(address, uint16(family))
	binary.BigEndian.PutUint16(address[2:], at.Port())
	copy(address[addressAt:], at.Addr().AsSlice())

	done, on := s.Label(), s.Data(script.Struct{1})
	if fd = s.Try(unix.SYS_SOCKET, family, kind|SocketFlags); family == unix.AF_INET6 {
		s.Jump(fd.FailedWith(unix.EAFNOSUPPORT), done)
	}
	s.FailIf(fd.Failed(), explain)
	s.Try(unix.SYS_SETSOCKOPT, fd, unix.SOL_IP, unix.IP_FREEBIND, on, 4)
	if kind == unix.SOCK_STREAM {
		s.Try(unix.SYS_SETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, on, 4)
		// A host's default may pace its packets, which only slows a loopback.
		s.Try(unix.SYS_SETSOCKOPT, fd, unix.SOL_TCP, unix.TCP_CONGESTION, "reno", len("reno"))
	}
	s.Call(explain, unix.SYS_BIND, fd, address, len(address))
	if kind == unix.SOCK_STREAM {
		s.Call(explain, unix.SYS_LISTEN, fd, unix.SOMAXCONN)
	}
	s.Mark(done)
	return fd
}

// routeLocally is "ip route add local ADDR dev lo".
func routeLocally(s *script.Script, addr netip.Addr) {
	family, order := byte(unix.AF_INET6), binary.NativeEndian
	if addr.Is4() {
		family = unix.AF_INET
	}
	bits := addr.BitLen()
	if addr.IsUnspecified() {
		bits = 0
	}
	message := append(make([]byte, unix.NLMSG_HDRLEN),
		family, byte(bits), 0, 0, unix.RT_TABLE_LOCAL, unix.RTPROT_BOOT, unix.RT_SCOPE_HOST, unix.RTN_LOCAL, 0, 0, 0, 0)
	attribute := func(kind uint16, value []byte) {
		message = append(order.AppendUint16(order.AppendUint16(message, uint16(unix.SizeofRtAttr+len(value))), kind), value...)
	}
	attribute(unix.RTA_DST, addr.AsSlice())
	attribute(unix.RTA_OIF, order.AppendUint32(nil, loopbackIndex))
	askKernel(s, finishRequest(message, unix.RTM_NEWROUTE, unix.NLM_F_ACK), addr)
}

// addAddresses gives the loopback an address, or for 0.0.0.0 all of IPv4's.
func addAddresses(s *script.Script, addr netip.Addr) {
	family, prefix := byte(unix.AF_INET6), netip.PrefixFrom(addr, addr.BitLen())
	if addr.Is4() {
		family = unix.AF_INET
	}
	if addr.IsUnspecified() {
		prefix = netip.MustParsePrefix("0.0.0.1/0")
	}
	askKernel(s, finishRequest(newAddress(family, prefix), unix.RTM_NEWADDR, unix.NLM_F_ACK), addr)
}

// askKernel sends a netlink message that makes addr local.
func askKernel(s *script.Script, message []byte, addr netip.Addr) {
	explain := func(errno error) error { return fmt.Errorf("route %s to the gateway: %w", addr, errno) }
	buffer := s.Data(message)
	fd := s.Call(explain, unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	s.Call(explain, unix.SYS_WRITE, fd, buffer, len(message))
	s.Call(explain, unix.SYS_READ, fd, buffer, len(message))
	// The answer begins with 0 or a negative errno, in 32 bits.
	code := s.Var()
	s.Compute(code, buffer.Word(unix.NLMSG_HDRLEN).And(1<<32-1), 1, -1<<32)
	s.If(code.FailedWith(unix.EEXIST).Not(), func() { s.FailIf(code.Failed(), explain) })
	s.Close(fd)
}
