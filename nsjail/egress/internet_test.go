package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
)

// Nothing is looked up or dialled: both the resolver and the dialler are fakes.
func TestTheInternetIsThePublicAddresses(t *testing.T) {
	ruled, _ := netrule.ParseRequestRule("https://ruled.test/open")
	d := gatewayFor().dialer
	d.grants.Store(&wire.Grants{
		Internet: true, Rules: append(rulesOf("10.0.0.2:22"), ruled.Rule), Requests: netrule.RequestRules{ruled},
		HostOverrides: []netrule.HostOverride{{Name: "pinned.test", Addr: "10.0.0.3"}},
	})
	d.lookUp = func(_ context.Context, name string) (addrs []netip.Addr, err error) {
		for addr := range strings.FieldsSeq(map[string]string{
			"open.test": "192.0.3.1", "ruled.test": "192.0.3.2", "mixed.test": "127.0.0.1 192.0.3.1 fe80::1",
			"inner.test": "10.0.0.1", "link.test": "::ffff:169.254.0.9", "given.test": "10.0.0.2",
		}[name]) {
			addrs = append(addrs, netip.MustParseAddr(addr))
		}
		if addrs == nil {
			err = &net.DNSError{Name: name, IsNotFound: true}
		}
		return addrs, err
	}
	const proxy = "10.9.9.9:3128"
	for text, want := range map[string][2]string{ // what is dialled, directly and with a proxy
		"open.test:8443": {"192.0.3.1:8443", proxy}, "192.0.3.7:22": {"192.0.3.7:22", proxy}, "mixed.test:80": {"192.0.3.1:80", proxy},
		"given.test:22": {"10.0.0.2:22", proxy}, "ruled.test:443": {"192.0.3.2:443", proxy}, "unknown.test:443": {"", proxy},
		"inner.test:80": {}, "link.test:80": {}, "pinned.test:80": {}, "given.test:80": {}, "ruled.test:80": {}, "intranet:80": {}, "db.internal:80": {},
		"localhost:80": {}, "a.localhost:80": {}, "127.0.0.2:80": {}, "192.168.0.1:80": {}, "169.254.0.9:80": {}, "[::1]:80": {}, "[fd00::1]:80": {}, "[64:ff9b::a00:1]:80": {},
	} {
		target, err := netrule.ParseTarget(text)
		if err != nil {
			t.Fatal(err)
		}
		var got [2]string
		for i, upstream := range []*url.URL{nil, {Scheme: "http", Host: proxy}} {
			var mutex sync.Mutex
			d.connect = func(_ context.Context, _, address string) (net.Conn, error) {
				mutex.Lock()
				defer mutex.Unlock()
				got[i] += address
				return nil, errors.ErrUnsupported
			}
			_, _ = d.dial(t.Context(), target, upstream)
		}
		if got != want {
			t.Errorf("for %s it dialled %q, want %q", text, got, want)
		}
	}
}

func TestALockTakesNoHostOfTheInternetAway(t *testing.T) {
	g := gatewayFor()
	var err error
	if g.mirror, err = g.newMirror([]string{"files at https://named.test:443"}, false); err != nil {
		t.Fatal(err)
	}
	for _, internet := range []bool{false, true} {
		g.dialer.grants.Store(&wire.Grants{Internet: internet})
		if serves := g.mirrorServes("https", netrule.Target{Host: "named.test", Port: 443}); serves == internet {
			t.Errorf("with the internet %v, the mirror stands in: %v", internet, serves)
		}
	}
}
