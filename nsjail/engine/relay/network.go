package relay

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/jail/jail/nsjail/engine/transport"
	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
)

// lookupTime is how long the gateway has to answer a name lookup.
const lookupTime = 10 * time.Second

// dial is replaced by tests, which are in no sandbox.
var dial = net.Dial

// openNetwork has the guest listen where the gateway does, and listens where the gateway expects the program to.
func (g *Guest) openNetwork(network *wire.Network) error {
	if err := g.ask(&transport.Request{Network: network}); err != nil {
		return err
	}
	for _, port := range network.Published {
		// This fails for a port below 1024, which no program can have either, and for one that is ours already.
		if listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(netrule.Loopbacks()[0], port))); err == nil {
			go g.acceptPublished(listener, port)
		}
	}
	return nil
}

func (g *Guest) acceptPublished(listener *net.TCPListener, port uint16) {
	for {
		if socket, err := listener.AcceptTCP(); err == nil {
			go g.dialGuest(port, socket) //nolint:errcheck // the client sees its connection closed
		} else { // out of descriptors, for now
			time.Sleep(wire.Tick)
		}
	}
}

// dialGuest takes over a socket, and returns once it is joined to a port of the guest's loopback.
func (g *Guest) dialGuest(port uint16, socket transport.Socket) error {
	stream, _, err := g.open(&transport.Request{Dial: &transport.Dial{Port: port}})
	if err != nil {
		socket.Close()
		return err
	}
	go transport.Join(stream, socket, func() { g.delivered.add(1) })
	return nil
}

// acceptDials serves the streams that the guest opens. yamux forgets a stream that is reset while
// we may still be serving it, so the bound on our work is kept here.
func (g *Guest) acceptDials() {
	serving := make(chan struct{}, transport.MaxGuestStreams)
	for {
		serving <- struct{}{}
		stream, err := g.link.AcceptStream()
		if err != nil {
			return
		}
		go func() {
			defer func() { <-serving }()
			if g.serveDial(stream) != nil {
				_ = stream.Reset()
				g.delivered.add(1)
			}
		}()
	}
}

var errNoDial = errors.New("a guest may only dial")

// serveDial connects in the sandbox's network namespace, which leads nowhere but to the gateway.
func (g *Guest) serveDial(stream *transport.Stream) error {
	var request transport.Request
	if wire.Read(stream, wire.MaxEngineReport, &request) != nil || request.Dial == nil {
		return errNoDial
	}
	if query := request.Dial.Query; len(query) > 0 {
		_, _ = stream.Write(lookUp(query))
		_ = stream.CloseWrite()
		_ = stream.Reset()
		return nil
	}
	address, err := netip.ParseAddrPort(request.Dial.Address)
	if err != nil || address.Addr().Zone() != "" {
		return errNoDial
	}
	socket, err := dial("tcp", address.String())
	if err != nil {
		return err
	}
	transport.Join(stream, socket.(transport.Socket), func() { g.delivered.add(1) })
	return nil
}

// lookUp returns the gateway's answer, or nothing.
func lookUp(query []byte) []byte {
	socket, err := dial("udp4", netip.AddrPortFrom(netrule.Loopbacks()[0], netrule.DNSPort).String())
	if err != nil {
		return nil
	}
	defer socket.Close()
	_ = socket.SetDeadline(time.Now().Add(lookupTime))
	answer := make([]byte, transport.MaxDatagram)
	if _, err := socket.Write(query); err != nil {
		return nil
	}
	n, _ := socket.Read(answer)
	return answer[:n]
}
