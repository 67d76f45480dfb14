// Package netrule reads and matches the network flags. It is pure and light,
// since the launcher and the gateway must agree on every name.
package netrule

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Localhost names the host's loopback in a rule.
const Localhost = "localhost"

// A Target is a destination. Host is in the one spelling that [Host] gives.
type Target struct {
	Host string
	Port uint16
}

func (t Target) String() string { return bracket(t.Host) + ":" + strconv.Itoa(int(t.Port)) }

// Hint is the flag that would allow the target.
func (t Target) Hint() string {
	if t.Port == 0 || t.Port == 80 || t.Port == 443 {
		return "--allow-host " + bracket(t.Host)
	}
	return "--allow-host " + t.String()
}

func bracket(host string) string {
	if strings.Contains(host, ":") {
		return "[" + host + "]"
	}
	return host
}

// Host checks a name or an address, and gives it one spelling.
func Host(text string) (string, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		addr = addr.Unmap()
		if addr.Zone() != "" || addr.IsUnspecified() || addr.IsMulticast() {
			return "", errors.New("that is not the address of one machine")
		}
		return addr.String(), nil
	}
	name := strings.TrimSuffix(text, ".")
	for _, c := range name {
		if c >= 0x80 {
			return "", errors.New("write an international name in its xn-- form")
		} else if !strings.ContainsRune("-_.0123456789", c) && (c|0x20 < 'a' || c|0x20 > 'z') {
			return "", fmt.Errorf("a host name cannot hold %q", c)
		}
	}
	name = strings.ToLower(name)
	labels := strings.Split(name, ".")
	if len(name) > 253 || slices.ContainsFunc(labels, func(label string) bool { return label == "" || len(label) > 63 }) {
		return "", errors.New("a host name has 1 to 63 characters between dots, and at most 253 in all")
	}
	// Some resolvers read 2130706433 and 0x7f.1 as addresses.
	last := labels[len(labels)-1]
	if hex, isHex := strings.CutPrefix(last, "0x"); strings.Trim(last, "0123456789") == "" || isHex && strings.Trim(hex, "0123456789abcdef") == "" {
		return "", errors.New("write an address as four decimal numbers")
	}
	return name, nil
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("a port is a number from 1 to 65535")
	}
	return uint16(port), nil
}

// ParseTarget reads HOST[:PORT]. The port is 0 if there is none.
func ParseTarget(text string) (target Target, err error) {
	host := text
	if i := strings.LastIndexByte(text, ':'); i >= 0 && (strings.Count(text, ":") == 1 || text[i-min(i, 1)] == ']') {
		if target.Port, err = parsePort(text[i+1:]); err != nil {
			return Target{}, err
		}
		host = text[:i]
	}
	target.Host, err = Host(unbracket(host))
	return target, err
}

func unbracket(host string) string {
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") && strings.Contains(host, ":") {
		return host[1 : len(host)-1]
	}
	return host
}

// A Rule allows one port of a host, or of every name beneath it.
type Rule struct {
	Target
	Subdomains bool
}

func (r Rule) String() string {
	if r.Subdomains {
		return "*." + r.Target.String()
	}
	return r.Target.String()
}

// Covers reports whether the rule is about host, whatever the port.
func (r Rule) Covers(host string) bool {
	if r.Subdomains {
		return strings.HasSuffix(host, "."+r.Host)
	}
	return host == r.Host
}

// Rules are an allow-list. An empty one allows nothing.
type Rules []Rule

// Allows reports whether the rule is about a target.
func (r Rule) Allows(target Target) bool { return r.Port == target.Port && r.Covers(target.Host) }

// ParseRule reads the value of --allow-host.
func ParseRule(text string) (Rules, error) {
	rule, err := parseHost(text)
	if err != nil {
		return nil, err
	} else if rule.Port != 0 {
		return Rules{rule}, nil
	}
	return Rules{{Target{rule.Host, 80}, rule.Subdomains}, {Target{rule.Host, 443}, rule.Subdomains}}, nil
}

// ParseSecret reads the value of --secret.
func ParseSecret(text string) (name string, rule Rule, err error) {
	name, host, found := strings.Cut(text, "@")
	if !found || name == "" || strings.Trim(strings.ToUpper(name), "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") != "" {
		return "", rule, errors.New("write NAME@HOST[:PORT], where NAME is a variable that holds the key")
	}
	rule, err = parseHost(host)
	rule.Port = cmp.Or(rule.Port, 443)
	return name, rule, err
}

// parseHost reads [*.]HOST[:PORT]. The port is 0 if there is none.
func parseHost(text string) (Rule, error) {
	rest, subdomains := strings.CutPrefix(text, "*.")
	if strings.Contains(rest, "*") {
		return Rule{}, errors.New("* stands only for the subdomains of a name, as in *.example.com")
	} else if strings.Contains(rest, "/") {
		return Rule{}, errors.New("write HOST or HOST:PORT, with no scheme, path or range")
	}
	target, err := ParseTarget(rest)
	if _, notAddr := netip.ParseAddr(target.Host); notAddr == nil && subdomains {
		return Rule{}, errors.New("an address has no subdomains")
	}
	return Rule{target, subdomains}, err
}

func (rules Rules) Allow(target Target) bool {
	return slices.ContainsFunc(rules, func(rule Rule) bool { return rule.Allows(target) })
}

// Cover reports whether any port of host is allowed.
func (rules Rules) Cover(host string) bool {
	return slices.ContainsFunc(rules, func(rule Rule) bool { return rule.Covers(host) })
}

// A HostOverride gives a name an address, in place of a lookup.
type HostOverride struct{ Name, Addr string }

// ParseHostOverride reads the value of --add-host.
func ParseHostOverride(text string) (override HostOverride, err error) {
	name, addr, _ := strings.Cut(text, ":")
	if _, err := netip.ParseAddr(unbracket(addr)); err != nil {
		return HostOverride{}, errors.New("write NAME:ADDR, as in db.test:10.0.0.5")
	}
	if override.Name, err = Host(name); err != nil {
		return HostOverride{}, err
	}
	if _, err := netip.ParseAddr(override.Name); err == nil || override.Name == Localhost {
		return HostOverride{}, errors.New("only a name other than localhost can be pinned")
	}
	override.Addr, err = Host(unbracket(addr))
	return override, err
}

// A Publication serves the port Inside at the port Outside of the host's loopback.
type Publication struct{ Outside, Inside uint16 }

// ParsePublication reads the value of --publish.
func ParsePublication(text string) (p Publication, err error) {
	outside, inside, both := strings.Cut(text, ":")
	if !both {
		inside = outside
	}
	p.Outside, err = parsePort(outside)
	if err == nil {
		p.Inside, err = parsePort(inside)
	}
	if err != nil {
		return p, fmt.Errorf("write PORT or HOSTPORT:PORT; %w", err)
	}
	if p.Inside < firstOpenPort {
		return p, errors.New("the program cannot listen below port 1024; have it use a higher one")
	}
	return p, nil
}
