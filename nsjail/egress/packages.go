package egress

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
	"github.com/jail/jail/nsjail/egress/internal/mirror"
	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
)

const maxPackages = 100_000

// listPackages prints, a line each, what pairs of a flag and its value allow.
func listPackages(args []string) error {
	var lines []string
	for ; len(args) >= 2; args = args[2:] {
		if args[0] == "--allow-package" {
			p, err := allowlist.Parse(args[1])
			if err != nil {
				return fmt.Errorf("%q: %w", args[1], err)
			}
			lines = append(lines, p.String()+"\n")
			continue
		}
		packages, err := allowlist.ReadFile(args[1])
		if err != nil {
			return err
		}
		for _, p := range packages {
			lines = append(lines, p.String()+"\n")
		}
	}
	slices.Sort(lines)
	if lines = slices.Compact(lines); len(lines) > maxPackages {
		return fmt.Errorf("%d packages are more than the limit of %d", len(lines), maxPackages)
	}
	_, err := fmt.Print(strings.Join(lines, ""))
	return err
}

// newMirror reads the caller's settings, so it must come before confine.
func (g *gateway) newMirror(packages []string) (*mirror.Mirror, error) {
	list, err := allowlist.ParseList(packages)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy: func(r *http.Request) (*url.URL, error) {
			target, err := netrule.ParseTarget(r.URL.Host)
			if target.Port == 0 {
				target.Port = portOf(r.URL.Scheme)
			}
			return g.dialer.proxyFor(r.URL.Scheme, target), err
		},
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			target, _ := netrule.ParseTarget(address)
			conn, err := g.dialer.dialTrusted(ctx, address)
			if g.record(target, err); err != nil {
				return nil, err
			}
			return &metered{conn, &g.ledger, account{Target: target}, g.idle}, nil
		},
		TLSHandshakeTimeout: dialTime, MaxResponseHeaderBytes: maxHeaderBytes, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute,
	}
	return mirror.New(list, mirror.Host{
		Transport: transport,
		Warn:      func(warning string) { g.tell(&wire.GatewayEvent{Warning: warning}) },
		Refuse: func(what, hint string) {
			g.tell(&wire.GatewayEvent{Refusal: &wire.Refusal{Kind: "package", What: what, Hint: hint}})
		},
	})
}
