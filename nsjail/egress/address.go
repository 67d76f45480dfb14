package egress

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/netrule"
)

// An addressBook decides which addresses a target may be dialled at.
type addressBook struct {
	rules  netrule.Rules
	pins   []netrule.Pin
	lookUp func(ctx context.Context, name string) ([]netip.Addr, error)
}

// given returns the addresses that the user's own words give to a host.
func (b *addressBook) given(host string) (addrs []netip.Addr) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}
	} else if host == netrule.Localhost {
		return netrule.Loopbacks()
	}
	for _, pin := range b.pins {
		if pin.Name == host {
			addrs = append(addrs, netip.MustParseAddr(pin.Addr))
		}
	}
	return addrs
}

// find returns a host's addresses, whatever they are.
func (b *addressBook) find(ctx context.Context, host string) ([]netip.Addr, error) {
	if addrs := b.given(host); addrs != nil {
		return addrs, nil
	} else if strings.HasSuffix(host, "."+netrule.Localhost) {
		return netrule.Loopbacks(), nil
	}
	return b.lookUp(ctx, host)
}

// permitted returns the addresses to dial for a target, or a *refusal. It
// looks up only a name that is allowed.
func (b *addressBook) permitted(ctx context.Context, target netrule.Target) ([]netip.Addr, error) {
	if !b.rules.Allow(target) {
		return nil, notAllowed(target)
	}
	found, err := b.find(ctx, target.Host)
	if err != nil || len(found) == 0 || b.given(target.Host) != nil {
		return found, err
	}
	var addrs []netip.Addr
	for _, addr := range found {
		if addr = addr.Unmap(); public(addr) || b.rules.Allow(netrule.Target{Host: addr.String(), Port: target.Port}) {
			addrs = append(addrs, addr)
		}
	}
	if addrs == nil {
		addr := found[0].Unmap().String()
		return nil, &refusal{target.String() + " (at the non-public address " + addr + ")", "--add-host " + target.Host + ":" + addr}
	}
	return addrs, nil
}

// public reports whether an address is on the open internet, and so neither
// this machine, nor its networks, nor a cloud's services to it.
func public(addr netip.Addr) bool {
	within := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return netip.MustParsePrefix(prefix).Contains(addr) })
	}
	switch bytes := addr.As16(); {
	case addr.Is4():
		return addr.IsGlobalUnicast() && !addr.IsPrivate() &&
			!within("0.0.0.0/8", "100.64.0.0/10", "168.63.129.16/32", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4")
	case within("::ffff:0:0/96", "64:ff9b::/96"): // mapped, and NAT64
		return public(netip.AddrFrom4([4]byte(bytes[12:])))
	case within("2002::/16"): // 6to4
		return public(netip.AddrFrom4([4]byte(bytes[2:6])))
	}
	return within("2000::/3") && !within("2001::/32") // Teredo
}
