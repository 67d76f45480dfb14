package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
)

func TestALookupCarriesNothingOutWhenAllIsDenied(t *testing.T) {
	narrowing, err := netrule.ParseNarrowing([]string{"192.0.3.1", "*.kept.test"}, []string{"0.0.0.0/0"})
	if err != nil {
		t.Fatal(err)
	}
	var lookedUp []string
	d := &dialer{connect: func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }}
	d.lookUp = func(_ context.Context, name string) ([]netip.Addr, error) {
		lookedUp = append(lookedUp, name)
		return nil, nil
	}
	d.grants.Store(&wire.Grants{Internet: true, Rules: rulesOf("granted.test", "*.wild.test"), Narrowing: narrowing})
	for _, host := range []string{"canary.other.test", "canary.wild.test", "granted.test", "a.kept.test"} {
		_, _ = d.dial(t.Context(), netrule.Target{Host: host, Port: 443}, nil)
	}
	if want := []string{"granted.test", "a.kept.test"}; !slices.Equal(lookedUp, want) {
		t.Errorf("looked up %q, want %q", lookedUp, want)
	}
}
