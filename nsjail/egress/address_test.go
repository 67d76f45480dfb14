package egress

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http/httpproxy"

	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
)

// The addresses in this file are only judged. None is dialled.

func TestPublic(t *testing.T) {
	// Each special block by its two ends, and then the addresses just outside.
	for want, addrs := range map[bool]string{
		false: `0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.0 127.255.255.255
			169.254.0.0 169.254.255.255 172.16.0.0 172.31.255.255 192.0.0.0 192.0.0.9 192.0.0.255 192.0.2.0 192.0.2.255
			192.88.99.0 192.88.99.255 192.168.0.0 192.168.255.255 198.18.0.0 198.19.255.255 198.51.100.0 198.51.100.255
			203.0.113.0 203.0.113.255 224.0.0.0 239.255.255.255 240.0.0.0 255.255.255.255
			:: ::1 64:ff9b:1::1 100::1 100:0:0:1::1 2001::1 2001:1::1 2001:2::1 2001:10::1 2001:1ff:ffff::1
			2001:db8:: 2001:db8:ffff::1 3fff:: 3fff:fff:ffff::1 5f00::1 fc00::1 fd00::1 fe80::1 fe80::1%lo fec0::1 ff02::1 ff0e::1
			::10.0.0.1 ::192.0.3.1 ::ffff:0:10.0.0.1 64:ff9b:1::192.0.3.1 2002:c000:301::5efe:10.0.0.1`,
		true: `1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 169.253.255.255 169.255.0.0
			172.15.255.255 172.32.0.0 191.255.255.255 192.0.1.0 192.0.3.0 192.31.196.1 192.52.193.1 192.88.98.255 192.88.100.0
			192.167.255.255 192.169.0.0 192.175.48.1 198.17.255.255 198.20.0.0 198.51.99.255 198.51.101.0 203.0.112.255
			203.0.114.0 223.255.255.255
			2001:3::1 2001:4:112::1 2001:20::1 2001:30::1 2001:200:: 2001:db7:ffff::1 2001:db9:: 2620:4f:8000::1 3fff:1000::`,
	} {
		for text := range strings.FieldsSeq(addrs) {
			forms := []string{text}
			if addr := netip.MustParseAddr(text); addr.Is4() {
				forms = append(forms, "::ffff:"+text, "64:ff9b::"+text, "2001:200::5efe:"+text, "2001:200::200:5efe:"+text,
					fmt.Sprintf("2002:%x:%x::1", addr.AsSlice()[:2], addr.AsSlice()[2:]))
			}
			for _, form := range forms {
				if public(netip.MustParseAddr(form)) != want {
					t.Errorf("public(%s) is not %v", form, want)
				}
			}
		}
	}
}

func rulesOf(texts ...string) (rules netrule.Rules) {
	for _, text := range texts {
		more, _ := netrule.ParseRule(text)
		rules = append(rules, more...)
	}
	return rules
}

func TestPermitted(t *testing.T) {
	var lookedUp []string
	grants := &wire.Grants{
		Rules:         rulesOf("*.a.test", "10.0.0.2:443", "localhost:443"),
		HostOverrides: []netrule.HostOverride{{Name: "pinned.a.test", Addr: "10.0.0.3"}, {Name: "pinned.b.test", Addr: "10.0.0.3"}},
	}
	book := addressBook{
		lookUp: func(_ context.Context, name string) (addrs []netip.Addr, _ error) {
			lookedUp = append(lookedUp, name)
			for addr := range strings.FieldsSeq(map[string]string{
				"open.a.test": "192.0.3.1", "inner.a.test": "10.0.0.1", "mixed.a.test": "127.0.0.1 192.0.3.1 fe80::1",
				"given.a.test": "::ffff:10.0.0.2", "loop.a.test": "127.0.0.1", "docs.a.test": "192.0.2.1 2001:db8::1",
			}[name]) {
				addrs = append(addrs, netip.MustParseAddr(addr))
			}
			return addrs, nil
		},
	}
	book.grants.Store(grants)
	for _, c := range [][2]string{
		{"open.a.test:443", "[192.0.3.1]"}, {"mixed.a.test:443", "[192.0.3.1]"}, {"inner.a.test:443", "refused"}, {"loop.a.test:443", "refused"},
		{"given.a.test:443", "[10.0.0.2]"}, {"given.a.test:80", "refused"}, {"pinned.a.test:443", "[10.0.0.3]"},
		{"10.0.0.2:443", "[10.0.0.2]"}, {"localhost:443", "[127.0.0.1 ::1]"}, {"docs.a.test:443", "refused"},
		{"pinned.b.test:443", "refused"}, {"secret.b.test:443", "refused"}, {"secret.a.test:22", "refused"}, {"192.0.3.1:443", "refused"},
	} {
		target, _ := netrule.ParseTarget(c[0])
		addrs, err := book.permitted(t.Context(), target)
		got := fmt.Sprint(addrs)
		if _, refused := errors.AsType[*refusal](err); refused {
			got = "refused"
		}
		if got != c[1] {
			t.Errorf("%s gave %s, want %s", c[0], got, c[1])
		}
	}
	if slices.ContainsFunc(lookedUp, func(name string) bool { return strings.HasPrefix(name, "secret") || strings.HasPrefix(name, "pinned") }) {
		t.Errorf("looked up %v", lookedUp)
	}
}

// gatewayFor has no connections to serve, and dials for real.
func gatewayFor(rules ...string) *gateway {
	d, _ := newDialer(&wire.Gateway{Grants: wire.Grants{Rules: rulesOf(rules...)}}, new(httpproxy.Config))
	return &gateway{dialer: d, names: newNames(nil)}
}
