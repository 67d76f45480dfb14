package egress

import (
	"net"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/jail/jail/nsjail/internal/netrule"
)

// names gives each allowed name a loopback address of its own, so that the
// address which a client connects to says which name it looked up.
type names struct {
	mutex sync.Mutex
	addrs map[string]netip.Addr
	hosts map[netip.Addr]string
	// learned counts the names that no rule gives in full.
	learned int
}

func newNames(listed netrule.Rules) *names {
	n := &names{addrs: map[string]netip.Addr{}, hosts: map[netip.Addr]string{}}
	n.list(listed)
	return n
}

// list gives the names of rules the addresses at which the supervisor listens for them.
func (n *names) list(rules netrule.Rules) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for i, name := range rules.Names() {
		n.addrs[name], n.hosts[netrule.SyntheticAddr(i)] = netrule.SyntheticAddr(i), name
	}
}

func (n *names) syntheticAddr(name string) (addr netip.Addr, ok bool) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	addr, ok = n.addrs[name]
	if !ok && netrule.MaxNamed+n.learned < netrule.MaxSyntheticAddrs {
		addr, ok = netrule.SyntheticAddr(netrule.MaxNamed+n.learned), true
		n.addrs[name], n.hosts[addr] = addr, name
		n.learned++
	}
	return addr, ok
}

// originalDestination returns the target that a client asks for by connecting to an address in the sandbox.
func (g *gateway) originalDestination(dialled netip.AddrPort) netrule.Target {
	addr := dialled.Addr().Unmap()
	g.names.mutex.Lock()
	defer g.names.mutex.Unlock()
	if name, ok := g.names.hosts[addr]; ok {
		return netrule.Target{Host: name, Port: dialled.Port()}
	}
	target, local := netrule.Target{Host: addr.String(), Port: dialled.Port()}, netrule.Target{Host: netrule.Localhost, Port: dialled.Port()}
	if listed := g.grants().Listed; slices.Contains(netrule.Loopbacks(), addr) && (listed.Allow(local) || !listed.Allow(target)) {
		return local
	}
	return target
}

// serveNames answers from the rules alone. No query is forwarded, so DNS cannot carry data out.
func (g *gateway) serveNames(queries net.PacketConn) {
	query := make([]byte, 1500)
	for {
		n, client, err := queries.ReadFrom(query)
		if err != nil {
			return
		}
		answer, refused := g.answer(query[:n])
		if refused != nil {
			g.refuse(refused)
		}
		if answer != nil {
			_, _ = queries.WriteTo(answer, client)
		}
	}
}

func (g *gateway) answer(query []byte) (answer []byte, refused *refusal) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil, nil
	}
	question, err := parser.Question()
	if err != nil {
		return nil, nil
	}
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: header.ID, Response: true, Authoritative: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	switch name, err := netrule.Host(question.Name.String()); {
	case err != nil, question.Type == dnsmessage.TypePTR:
		reply.RCode = dnsmessage.RCodeNameError
	case name != netrule.Localhost && !g.grants().Rules.Cover(name) && !g.grants().Internet && !g.mirrorServesName(name):
		reply.RCode, refused = dnsmessage.RCodeNameError, &refusal{name, netrule.Target{Host: name}.Hint()}
	case name != netrule.Localhost && !g.dialer.narrowing().MayPermit(name):
		reply.RCode, refused = dnsmessage.RCodeNameError, narrowedOut(name)
	case question.Type == dnsmessage.TypeA:
		addr, ok := netrule.Loopbacks()[0], true
		if name != netrule.Localhost {
			addr, ok = g.names.syntheticAddr(name)
		}
		if !ok {
			reply.RCode, refused = dnsmessage.RCodeServerFailure, &refusal{what: "more names than one run can look up"}
			break
		}
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: 3600},
			Body:   &dnsmessage.AResource{A: addr.As4()},
		}}
	}
	answer, _ = reply.Pack()
	return answer, refused
}
