package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
)

// widenTimeout is for a gateway to start, or to take up a widening.
const widenTimeout = 30 * time.Second

// Widen grants a running session more, and starts its gateway if it has had no need of one.
// It sets in b the variables for later commands. open makes sockets in the sandbox.
func (g *Gateway) Widen(b *plan.Builder, request Request, open func(wire.Network) (*wire.NetworkReady, error)) error {
	g.ordering.Lock()
	defer g.ordering.Unlock()
	next, network, err := g.extend(b, request)
	if err != nil {
		return err
	} else if !next.isNeeded() {
		g.access = next
		return nil
	}
	published, err := publish(next.published[len(g.published):])
	defer wire.ClosePublished(published)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), widenTimeout, errSilent)
	defer cancel()
	if g.conn == nil {
		if err := g.wake(ctx); err != nil {
			return err
		}
	}
	if next.EndsTLS() && !g.EndsTLS() {
		// It is too late to cover the system's keystore, and this is the only variable that a JVM obeys.
		g.trust.java = true
		b.SetEnv("JAVA_TOOL_OPTIONS", "-Djavax.net.ssl.trustStore="+mounts.TrustKeystore)
		if err := g.installAuthority(ctx); err != nil {
			return err
		}
	}
	sockets, err := open(network)
	if err != nil {
		return fmt.Errorf("%w; end the process that has the port, or start a session with these flags", err)
	}
	defer sockets.Close()
	// Last, since a program can make the steps above fail, and nothing may be granted if one does.
	if err := g.order(ctx, &wire.Widening{Grants: next.Grants, Published: published, Sockets: *sockets}); err != nil {
		if ctx.Err() != nil {
			g.kill() // or it might yet take up what is reported as refused
		}
		return err
	}
	g.access = next
	return nil
}

// wake starts a gateway that grants nothing yet. If that fails, a later call tries again.
func (g *Gateway) wake(ctx context.Context) error {
	err := g.start(g.config)
	if err == nil {
		err = g.conn.Tell(g.unused)
	}
	if err == nil {
		err = g.await(ctx, g.serving)
	}
	if err != nil {
		g.stop()
		g.conn, g.err = nil, nil
	}
	return err
}

// Narrow replaces the narrowing of a running session, and ends the connections that it does not permit.
func (g *Gateway) Narrow(narrowing netrule.Narrowing) error {
	g.ordering.Lock()
	defer g.ordering.Unlock()
	if g.wantsEgress && narrowing.NeedsAddresses() && slices.ContainsFunc(g.programs.Environment(), namesProxy) {
		return ErrBehindProxy
	}
	grants := g.Grants
	grants.Narrowing = narrowing
	if g.conn != nil {
		ctx, cancel := context.WithTimeoutCause(context.Background(), widenTimeout, errSilent)
		defer cancel()
		if err := g.order(ctx, &wire.Widening{Grants: grants}); err != nil {
			g.kill() // which cuts off more than was asked, and never less
			return err
		}
	}
	g.Grants = grants
	return nil
}

// ErrBehindProxy is the refusal of a narrowing that cannot be enforced.
var ErrBehindProxy = errors.New("addresses cannot be denied here, since a proxy looks names up; deny 0.0.0.0/0, and allow names")

var errSilent = errors.New("the session's gateway does not answer")

func namesProxy(variable string) bool {
	name, value, _ := strings.Cut(variable, "=")
	return value != "" && slices.Contains([]string{"http_proxy", "https_proxy", "all_proxy"}, strings.ToLower(name))
}

// ListensOn reports whether a TCP port of the sandbox's loopback is the gateway's.
func (g *Gateway) ListensOn(port uint16) bool {
	g.ordering.Lock()
	defer g.ordering.Unlock()
	network, _ := g.sockets()
	return network.Egress && port == netrule.ProxyPort || network.Mirror && port == netrule.MirrorPort ||
		slices.ContainsFunc(network.Listen, func(address string) bool {
			at := netip.MustParseAddrPort(address)
			return at.Port() == port && (at.Addr().IsUnspecified() || slices.Contains(netrule.Loopbacks(), at.Addr()))
		})
}
