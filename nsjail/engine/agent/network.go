package agent

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/transport"
	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/wire"
)

// openNetwork listens where the gateway does in the sandbox, and sends each connection to the same address there.
func (a *agent) openNetwork(request *wire.Network) error {
	if request.Egress && a.names != nil { // its port is needed again
		a.names.Close()
	}
	sockets, err := steps.OpenNetworkHere(*request, a.GVisor)
	if err != nil {
		return err
	}
	if sockets.DNS != nil {
		sockets.DNS.Close()
		if err := a.openNames(); err != nil {
			return err
		}
	}
	for _, listener := range append(sockets.Listeners, sockets.Proxy, sockets.Mirror) {
		if listener != nil {
			a.listeners.serve(listener, a.forward)
		}
	}
	return nil
}

func (a *agent) openNames() (err error) {
	if a.names, err = net.ListenPacket("udp4", netip.AddrPortFrom(netrule.Loopbacks()[0], netrule.DNSPort).String()); err == nil {
		go a.serveNames(a.names)
	}
	return err
}

func (a *agent) serveNames(server net.PacketConn) {
	for {
		query := make([]byte, transport.MaxDatagram)
		n, client, err := server.ReadFrom(query)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil || n == 0 {
			continue
		}
		stream, err := transport.Open(a.link, &transport.Request{Dial: &transport.Dial{Query: query[:n]}})
		if err != nil { // the engine resets a stream past its bound, and the client will ask again
			continue
		}
		go func() {
			defer stream.Close()
			if answer, _ := io.ReadAll(stream); len(answer) > 0 {
				_, _ = server.WriteTo(answer, client)
			}
		}()
	}
}

// forward takes over a connection that a program made.
func (a *agent) forward(fd int) {
	a.connections.Add(1)
	go func() {
		file := os.NewFile(uintptr(fd), "connection")
		conn, err := net.FileConn(file)
		if file.Close(); err != nil {
			return
		}
		stream, err := transport.Open(a.link, &transport.Request{Dial: &transport.Dial{Address: conn.LocalAddr().String()}})
		if err != nil {
			conn.Close()
			return
		}
		transport.Join(stream, conn.(*net.TCPConn), func() {})
	}()
}

// serveDial connects to a program's server, by IPv4 or else IPv6.
func (a *agent) serveDial(stream *transport.Stream, port uint16) {
	for _, loopback := range []netip.Addr{netrule.Loopbacks()[0], netip.IPv6Loopback()} {
		if socket, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopback, port))); err == nil {
			a.connections.Add(1)
			send(stream, wire.EngineReport{})
			transport.Join(stream, socket, func() {})
			return
		}
	}
	send(stream, wire.EngineReport{Failure: wire.Classify(unix.ECONNREFUSED)})
	stream.Close()
}

// listeners accept connections, and can be made to take at once all that wait.
type listeners struct {
	mutex   sync.Mutex
	accepts []func() error
}

func (l *listeners) serve(listener *os.File, take func(fd int)) {
	acceptAll := func(listener int) error {
		for {
			fd, _, err := unix.Accept4(listener, steps.SocketFlags)
			if err != nil {
				return err
			}
			take(fd)
		}
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.accepts = append(l.accepts, func() error { return descriptor.Control(listener, acceptAll) })
	go func() {
		raw, _ := listener.SyscallConn()
		for raw.Read(func(fd uintptr) bool {
			l.mutex.Lock()
			defer l.mutex.Unlock()
			return acceptAll(int(fd)) != unix.EAGAIN
		}) == nil {
			time.Sleep(wire.Tick) // out of descriptors, for now
		}
	}()
}

// drain is for the end of the last program, whose connections may not have been accepted yet.
func (l *listeners) drain() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, accept := range l.accepts {
		_ = accept()
	}
}
