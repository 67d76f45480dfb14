package egress

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
)

// An addressBook decides which addresses a target may be dialled at.
type addressBook struct {
	// grants are replaced whole when a session is widened.
	grants atomic.Pointer[wire.Grants]
	lookUp func(ctx context.Context, name string) ([]netip.Addr, error)
}

// explicit returns the addresses that a host has with no lookup: it is an address,
// localhost, or a name given to --add-host.
func (b *addressBook) explicit(host string) (addrs []netip.Addr) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}
	} else if host == netrule.Localhost {
		return netrule.Loopbacks()
	}
	for _, override := range b.grants.Load().HostOverrides {
		if override.Name == host {
			addrs = append(addrs, netip.MustParseAddr(override.Addr))
		}
	}
	return addrs
}

// find returns a host's addresses, whatever they are.
func (b *addressBook) find(ctx context.Context, host string) ([]netip.Addr, error) {
	if addrs := b.explicit(host); addrs != nil {
		return addrs, nil
	} else if strings.HasSuffix(host, "."+netrule.Localhost) {
		return netrule.Loopbacks(), nil
	}
	return b.lookUp(ctx, host)
}

// mayTry reports whether a target is allowed, if its address turns out to be. --allow-internet
// leaves out what is known not to be public, and the other ports of a host that has rules on its requests.
func (b *addressBook) mayTry(target netrule.Target) bool {
	grants := b.grants.Load()
	if grants.Rules.Allow(target) {
		return true
	}
	addr, err := netip.ParseAddr(target.Host)
	local := err == nil && !public(addr) || target.Host == netrule.Localhost || strings.HasSuffix(target.Host, "."+netrule.Localhost)
	return grants.Internet && !local && !grants.Requests.Cover(target.Host)
}

// permitted returns the addresses to dial for a target, or a *refusal. It
// looks up only a name that is allowed, and drops non-public answers, since whoever
// controls an allowed name could point it at the host's network (DNS rebinding).
func (b *addressBook) permitted(ctx context.Context, target netrule.Target) ([]netip.Addr, error) {
	if !b.mayTry(target) {
		return nil, notAllowed(target)
	}
	rules := b.grants.Load().Rules
	found, err := b.find(ctx, target.Host)
	if err != nil || len(found) == 0 || b.explicit(target.Host) != nil && rules.Allow(target) {
		return found, err
	}
	var addrs []netip.Addr
	for _, addr := range found {
		addr = addr.Unmap()
		if public(addr) || rules.Allow(netrule.Target{Host: addr.String(), Port: target.Port}) {
			addrs = append(addrs, addr)
		}
	}
	if addrs == nil {
		addr := found[0].Unmap().String()
		hint := "--add-host " + target.Host + ":" + addr
		if !rules.Allow(target) {
			hint = netrule.Target{Host: addr, Port: target.Port}.Hint()
		}
		return nil, &refusal{target.String() + " (at the non-public address " + addr + ")", hint}
	}
	return addrs, nil
}

// IANA's two special-purpose registries (RFC 6890) list the blocks that are not
// globally reachable. The anycast addresses in 192.0.0.0/24 and 2001:1::/32 count
// as reachable there, but not here, since the caller's own router may answer them.
var (
	specialIPv4 = []string{
		"0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", // this host and its link
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", // private, and carriers' NAT
		"192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "198.18.0.0/15", // documentation and benchmarks
		"192.0.0.0/24", "192.88.99.0/24", // IETF protocols, and 6to4 relays
		"224.0.0.0/4", "240.0.0.0/4", // multicast, reserved and broadcast
		"168.63.129.16/32", // not IANA's: Azure's services to its machines
	}
	// These are the blocks within 2000::/3, which is all of global unicast.
	specialIPv6 = []string{
		"2001::/23",                  // IETF protocols, with Teredo and benchmarks
		"2001:db8::/32", "3fff::/20", // documentation
	}
	reachableSpecialIPv6 = []string{"2001:3::/32", "2001:4:112::/48", "2001:20::/28", "2001:30::/28"}
)

// public reports whether an address is on the open internet, and so neither
// this machine, nor its networks, nor a cloud's services to it.
func public(addr netip.Addr) bool {
	within := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return netip.MustParsePrefix(prefix).Contains(addr) })
	}
	bytes := addr.As16()
	publicAt := func(offset int) bool { return public(netip.AddrFrom4([4]byte(bytes[offset:]))) }
	// An ISATAP interface id (RFC 5214) holds an IPv4 address, under any prefix.
	isatap := bytes[8]&^3 == 0 && string(bytes[9:12]) == "\x00\x5e\xfe"
	switch {
	case addr.Is4():
		return !within(specialIPv4...)
	case within("::ffff:0:0/96", "64:ff9b::/96"): // mapped, and NAT64
		return publicAt(12)
	case isatap && !publicAt(12):
		return false
	case within("2002::/16"): // 6to4
		return publicAt(2)
	}
	return within("2000::/3") && (!within(specialIPv6...) || within(reachableSpecialIPv6...))
}
