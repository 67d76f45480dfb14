package egress

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/nsjail/internal/netrule"
)

func TestPublic(t *testing.T) {
	for want, addrs := range map[bool]string{
		true: "192.0.2.1 172.32.0.1 100.128.0.1 2001:db8::1 ::ffff:192.0.2.1 64:ff9b::192.0.2.1 2002:c000:201::",
		false: `127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.1.1.1 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 192.0.0.1 198.19.0.1
			224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%lo fec0::1 fd00::1 ff02::1 ::10.0.0.1
			::ffff:127.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001::1`,
	} {
		for addr := range strings.FieldsSeq(addrs) {
			if public(netip.MustParseAddr(addr)) != want {
				t.Errorf("public(%s) is not %v", addr, want)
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
	book := addressBook{
		rules: rulesOf("*.a.test", "10.0.0.2:443", "localhost:443"),
		pins:  []netrule.Pin{{Name: "pinned.a.test", Addr: "10.0.0.3"}, {Name: "pinned.b.test", Addr: "10.0.0.3"}},
		lookUp: func(_ context.Context, name string) (addrs []netip.Addr, _ error) {
			lookedUp = append(lookedUp, name)
			for addr := range strings.FieldsSeq(map[string]string{
				"open.a.test": "192.0.2.1", "inner.a.test": "10.0.0.1", "mixed.a.test": "127.0.0.1 192.0.2.1 fe80::1",
				"given.a.test": "::ffff:10.0.0.2", "loop.a.test": "127.0.0.1",
			}[name]) {
				addrs = append(addrs, netip.MustParseAddr(addr))
			}
			return addrs, nil
		},
	}
	for _, c := range [][2]string{
		{"open.a.test:443", "[192.0.2.1]"}, {"mixed.a.test:443", "[192.0.2.1]"}, {"inner.a.test:443", "refused"}, {"loop.a.test:443", "refused"},
		{"given.a.test:443", "[10.0.0.2]"}, {"given.a.test:80", "refused"}, {"pinned.a.test:443", "[10.0.0.3]"},
		{"10.0.0.2:443", "[10.0.0.2]"}, {"localhost:443", "[127.0.0.1 ::1]"},
		{"pinned.b.test:443", "refused"}, {"secret.b.test:443", "refused"}, {"secret.a.test:22", "refused"}, {"192.0.2.1:443", "refused"},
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
