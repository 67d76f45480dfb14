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
	// Local are addresses beyond the loopback's that must lead to those listeners. 0.0.0.0 stands for all.
	Local []string
	// Inward asks for a way to connect to the program's own servers.
	Inward bool
	// Published are the ports that the gateway connects to that way.
	Published []uint16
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
//	                <----------  GatewayEvent: Authority, if it ends TLS; Serving
//	  NetworkReady  ---------->
//	  GatewayOrder  ---------->  (any number)
//	                <----------  GatewayEvent (any number)
//	   end of file  ---------->  delivers what the program last sent
//	                <----------  GatewayEvent: Done
type Gateway struct {
	Grants    Grants
	Published []Published
	// SystemBundle is the file with the authorities that the host trusts.
	SystemBundle string
	// MayGrow says that a [Widening] may follow.
	MayGrow bool
	// RemapID, if not 0, is the user and group to become.
	RemapID           int
	Landlock, Seccomp bool
}

const GatewayFD = 3

// Grants are what a sandbox may reach.
type Grants struct {
	// Rules include the hosts of Requests and Secrets.
	Rules    netrule.Rules
	Requests netrule.RequestRules
	Secrets  []Secret
	Internet bool
	// Listed are the Rules, and the registries that the mirror stands in for. They only ever
	// grow at the end, since a name's address in the sandbox goes by its place here.
	Listed        netrule.Rules
	HostOverrides []netrule.HostOverride
	// Packages are the lines of the mirror's list.
	Packages []string
	// Narrowing takes away from all the above.
	Narrowing netrule.Narrowing
}

// EndsTLS reports whether the gateway needs an authority that the sandbox trusts.
func (g *Grants) EndsTLS() bool { return len(g.Requests)+len(g.Secrets)+len(g.Packages) > 0 }

// A Secret is a Value that only Host may get. The sandbox has StandIn, which is as long.
type Secret struct {
	Host           netrule.Rule
	Value, StandIn string
}

// Published is a listener on the host, and the port inside that it leads to.
type Published struct {
	Listener *os.File
	Port     uint16
}

// A GatewayOrder asks a gateway that is serving to tell all that it has seen so far, and then CaughtUp.
// With a Widening, it takes that up first.
type GatewayOrder struct{ Widening *Widening }

// A Widening has all the Grants, and the published ports and sockets that are new.
type Widening struct {
	Grants    Grants
	Published []Published
	Sockets   NetworkReady
}

func (w *Widening) Close() {
	w.Sockets.Close()
	ClosePublished(w.Published)
}

func ClosePublished(published []Published) {
	for _, p := range published {
		p.Listener.Close()
	}
}

// A GatewayEvent comes from the gateway. One field is set.
type GatewayEvent struct {
	Serving, Done bool
	CaughtUp      bool
	// Problem, which comes with CaughtUp, says why a Widening was not taken up.
	Problem string
	// Authority is the certificate that the sandbox must trust, in PEM.
	Authority []byte
	Denial    *Denial
	Traffic   *Connection // to add to that destination's figures
	Warning   string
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
