package netrule

import (
	"net/netip"
	"slices"
)

// The gateway's own ports on the sandbox's 127.0.0.1. No program can bind below
// firstOpenPort, so they cannot clash with a program's.
const (
	DNSPort    = 53
	ProxyPort  = 880
	MirrorPort = 881

	firstOpenPort = 1024
)

// Where the mirror serves PyPI and Go. npm has the rest, because npm moves the
// URLs of a lock file to another host but not always to another path.
const (
	PyPIPath = "/-/pypi/simple/"
	GoPath   = "/-/go/"
)

// MaxSyntheticAddrs is how many names can have an address in one run.
const MaxSyntheticAddrs = 1<<16 - 2

// MaxNamed of them are kept for the names that rules give in full, since a session may be given more.
const MaxNamed = 4096

// InternetPorts are where the gateway listens, under --allow-internet, for clients that use no proxy.
var InternetPorts = []uint16{22, 80, 443, 465, 587, 993}

// SyntheticAddr is the loopback address to which the i'th name resolves in the sandbox.
func SyntheticAddr(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{127, 77, byte((i + 1) >> 8), byte(i + 1)})
}

func Loopbacks() []netip.Addr {
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
}

// Names lists the names that the rules give in full. They take the first synthetic addresses, in order.
func (rules Rules) Names() (names []string) {
	for _, rule := range rules {
		if _, err := netip.ParseAddr(rule.Host); err != nil && !rule.Subdomains && rule.Host != Localhost && !slices.Contains(names, rule.Host) {
			names = append(names, rule.Host)
		}
	}
	return names
}

// Listeners lists where the gateway listens in the sandbox for clients that use no
// proxy. It takes every address of a port only if the program could not use
// that port anyway, or if the names are not known in advance.
func (rules Rules) Listeners() (listeners []netip.AddrPort) {
	names := rules.Names()
	for _, rule := range rules {
		whole := rule.Port < firstOpenPort && rule.Port != ProxyPort && rule.Port != MirrorPort ||
			slices.ContainsFunc(rules, func(other Rule) bool { return other.Subdomains && other.Port == rule.Port })
		addrs := Loopbacks()
		if addr, err := netip.ParseAddr(rule.Host); err == nil {
			addrs = []netip.Addr{addr}
		} else if rule.Subdomains || rule.Host != Localhost {
			addrs = []netip.Addr{SyntheticAddr(slices.Index(names, rule.Host))}
		}
		for _, addr := range addrs {
			if whole && addr.Is4() {
				addr = netip.IPv4Unspecified()
			}
			if listener := netip.AddrPortFrom(addr, rule.Port); !slices.Contains(listeners, listener) {
				listeners = append(listeners, listener)
			}
		}
	}
	return listeners
}
