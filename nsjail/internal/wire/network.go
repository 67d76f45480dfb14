package wire

import (
	"os"
	"slices"

	"github.com/jail/jail/nsjail/internal/netrule"
)

// Network asks for sockets in the sandbox's network namespace. Whoever holds one
// can serve it from outside, so the namespace itself stays closed.
type Network struct {
	// Egress asks for the name server and the proxy, and Mirror for the mirror.
	Egress, Mirror bool
	// Listen are further addresses to listen on, each ADDR:PORT.
	Listen []string
	// Local are addresses beyond the loopback's that must lead to those listeners.
	Local []string
	// Inward asks for a way to connect to the program's own servers.
	Inward bool
}

// NetworkReady holds those sockets. None of them blocks.
type NetworkReady struct {
	DNS, Proxy, Mirror *os.File
	Listeners          []*os.File
	// Inward answers each SocketRequest with a SocketReply.
	Inward *os.File
}

func (n *NetworkReady) Close() {
	CloseAll(n.DNS, n.Proxy, n.Mirror, n.Inward)
	CloseAll(n.Listeners...)
}

// DropMissing removes the listeners that this host could not make.
func (n *NetworkReady) DropMissing() {
	n.Listeners = slices.DeleteFunc(n.Listeners, func(listener *os.File) bool { return listener == nil })
}

// SocketRequest asks PID 1 for an unconnected TCP socket in the sandbox.
type SocketRequest struct{ IPv6 bool }

// SocketReply holds it, or nil if there was none to be had.
type SocketReply struct{ Socket *os.File }

// Gateway is the supervisor's first message to the gateway, which finds the
// socket at GatewayFD.
//
//	supervisor                   gateway
//	       Gateway  ---------->  reads the caller's settings, confines itself
//	                <----------  GatewayEvent: Serving
//	  NetworkReady  ---------->
//	                <----------  GatewayEvent (any number)
//	   end of file  ---------->  delivers what the program last sent
//	                <----------  GatewayEvent: Done
type Gateway struct {
	Rules         netrule.Rules
	HostOverrides []netrule.HostOverride
	// Packages are each KIND:NAME[@VERSION].
	Packages  []string
	Published []Published
	// RemapID, if not 0, is the user and group to become.
	RemapID           int
	Landlock, Seccomp bool
}

const GatewayFD = 3

// Published is a listener on the host, and the port inside that it leads to.
type Published struct {
	Listener *os.File
	Port     uint16
}

// CatchUp asks a gateway that is serving to tell all that it has seen so far, and then CaughtUp.
type CatchUp struct{}

// A GatewayEvent comes from the gateway. One field is set.
type GatewayEvent struct {
	Serving, Done bool
	CaughtUp      bool
	Denial        *Denial
	Traffic       *Connection // to add to that destination's figures
	Warning       string
}

// A Denial is something that the program asked for and did not get.
type Denial struct {
	Kind, What string
	Count      int
	Hint       string
}

// A Connection sums up the traffic with one destination.
type Connection struct {
	Host                     string
	Port                     int
	Inbound                  bool
	Count                    int
	SentBytes, ReceivedBytes int64
	Error                    string
}
