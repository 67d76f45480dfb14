package netrule

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// A Narrowing takes destinations away from what is granted, whatever their port. The zero value takes none.
type Narrowing struct {
	// Names and the blocks of Allow stay permitted, whatever else is denied.
	Names Rules
	// Allow and Deny are CIDR blocks. They are text, which is what travels to the gateway.
	Allow, Deny []string
	DenyAll     bool
}

// maxNarrowing bounds each list, since every connection is held against it.
const maxNarrowing = 1000

// ParseNarrowing reads addresses, CIDR blocks and, in allow, names and *.name. To deny 0.0.0.0/0 denies IPv6 too.
func ParseNarrowing(allow, deny []string) (n Narrowing, err error) {
	if max(len(allow), len(deny)) > maxNarrowing {
		return n, fmt.Errorf("a list of destinations may hold at most %d", maxNarrowing)
	}
	for _, text := range deny {
		block, ok := parseBlock(text)
		if !ok {
			return n, fmt.Errorf("%.300q cannot be denied; write an address or a CIDR block", text)
		}
		n.Deny, n.DenyAll = append(n.Deny, block.String()), n.DenyAll || block.Bits() == 0 && block.Addr().Is4()
	}
	for _, text := range allow {
		if block, ok := parseBlock(text); ok {
			n.Allow = append(n.Allow, block.String())
			continue
		}
		name, subdomains := strings.CutPrefix(text, "*.")
		if name, err = Host(name); err != nil {
			return n, fmt.Errorf("%.300q cannot be allowed: %w", text, err)
		} else if !n.DenyAll {
			return n, fmt.Errorf("the name %q can be allowed only if all else is denied; deny 0.0.0.0/0", text)
		}
		n.Names = append(n.Names, Rule{Target{Host: name}, subdomains})
	}
	return n, nil
}

// parseBlock gives an IPv4-mapped block as IPv4, which is how addresses are compared.
func parseBlock(text string) (netip.Prefix, bool) {
	block, err := netip.ParsePrefix(text)
	if addr, notAddr := netip.ParseAddr(text); notAddr == nil {
		block, err = addr.Prefix(addr.BitLen())
	}
	if block.Addr().Is4In6() && block.Bits() >= 96 {
		block = netip.PrefixFrom(block.Addr().Unmap(), block.Bits()-96)
	}
	return block.Masked(), err == nil
}

// NeedsAddresses reports whether it can be enforced only by one who knows each destination's address.
func (n *Narrowing) NeedsAddresses() bool { return len(n.Deny) > 0 && !n.DenyAll }

// MayPermit reports whether a host is permitted at any address.
func (n *Narrowing) MayPermit(host string) bool {
	return !n.DenyAll || len(n.Allow) > 0 || n.Names.Cover(host)
}

// Permits judges a host at an address. If that is the zero value, since a proxy looks the host up, any denial may apply.
func (n *Narrowing) Permits(host string, addr netip.Addr) bool {
	if literal, err := netip.ParseAddr(host); err == nil {
		addr = literal
	}
	holds := func(block string) bool { return netip.MustParsePrefix(block).Contains(addr.Unmap().WithZone("")) }
	if len(n.Deny) == 0 || n.Names.Cover(host) || slices.ContainsFunc(n.Allow, holds) {
		return true
	}
	return !n.DenyAll && addr.IsValid() && !slices.ContainsFunc(n.Deny, holds)
}
