package gateway

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jail/jail/nsjail/internal/mounts"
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
	ctx, cancel := context.WithTimeoutCause(context.Background(), widenTimeout, errors.New("the session's gateway does not answer"))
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
