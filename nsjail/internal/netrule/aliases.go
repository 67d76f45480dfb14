package netrule

import "net/netip"

// Pin is [HostOverride].
type Pin = HostOverride

// ParsePin is [ParseHostOverride].
func ParsePin(text string) (HostOverride, error) { return ParseHostOverride(text) }

// Doors is [Rules.Listeners].
func (rules Rules) Doors() []netip.AddrPort { return rules.Listeners() }
