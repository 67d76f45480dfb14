package egress

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/jail/jail/nsjail/internal/netrule"
)

// outbound holds the gateway's connections, so that a narrowing can end them.
// They are not wrapped to note their Close, since only a bare one can be spliced.
type outbound struct {
	mutex sync.Mutex
	conns map[*net.TCPConn]destination
	// pruneAt is the count at which those that have closed are next dropped.
	pruneAt int
}

// A destination has no address if the caller's proxy stands between.
type destination struct {
	host string
	addr netip.Addr
}

func (d *dialer) narrowing() *netrule.Narrowing { return &d.grants.Load().Narrowing }

func narrowedOut(what string) *refusal {
	return &refusal{what: what + " (the sandbox's own network rules deny it)"}
}

// mayLookUp reports whether a host is worth finding under the narrowing. A lookup carries the name to
// whoever serves its domain, so where all is denied but some addresses, the program must not be the one to make it up.
func (d *dialer) mayLookUp(host string) bool {
	n := d.narrowing()
	given := d.explicit(host) != nil || slices.Contains(d.grants.Load().Rules.Names(), host)
	return !n.DenyAll || n.Names.Cover(host) || given && n.MayPermit(host)
}

// dialNarrowed dials only those of a target's addresses that the narrowing permits.
func (d *dialer) dialNarrowed(ctx context.Context, target netrule.Target, addrs []netip.Addr) (net.Conn, error) {
	left := slices.DeleteFunc(slices.Clone(addrs), func(addr netip.Addr) bool { return !d.narrowing().Permits(target.Host, addr) })
	if len(left) == 0 && len(addrs) > 0 {
		return nil, narrowedOut(target.String())
	}
	conn, err := d.dialAny(ctx, left, target.Port)
	if err != nil {
		return nil, err
	}
	peer, _ := conn.RemoteAddr().(*net.TCPAddr)
	return d.track(conn, destination{target.Host, peer.AddrPort().Addr()})
}

// track judges a new connection again, since the narrowing may have changed while it was dialled.
func (d *dialer) track(conn net.Conn, to destination) (net.Conn, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if !d.narrowing().Permits(to.host, to.addr) {
		reset(conn)
		return nil, narrowedOut(to.host)
	}
	if len(d.conns) >= d.pruneAt {
		open := map[*net.TCPConn]destination{}
		maps.Copy(open, d.conns)
		maps.DeleteFunc(open, func(conn *net.TCPConn, _ destination) bool { return isClosed(conn) })
		d.conns, d.pruneAt = open, 2*len(open)+16
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		d.conns[tcp] = to
	}
	return conn, nil
}

func isClosed(conn *net.TCPConn) bool {
	raw, err := conn.SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}

// endUnpermitted follows a change of the narrowing.
func (d *dialer) endUnpermitted() {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for conn, to := range d.conns {
		if !d.narrowing().Permits(to.host, to.addr) {
			reset(conn)
			delete(d.conns, conn)
		}
	}
}

// checkRegistry judges each request of the mirror's, since one connection to the caller's proxy may serve several registries.
func (d *dialer) checkRegistry(host string, byProxy bool) error {
	if n := d.narrowing(); !n.MayPermit(host) || byProxy && !n.Permits(host, netip.Addr{}) {
		return narrowedOut("the package registry") // its name may be private
	}
	return nil
}
