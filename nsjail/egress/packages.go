package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
	"github.com/jail/jail/nsjail/egress/internal/mirror"
	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
)

// Packages returns what a policy's AllowPackages and PackageFiles allow, each
// as KIND:NAME[@VERSION] in its registry's own spelling, sorted.
func Packages(names, files []string) (list []string, err error) {
	var set allowlist.Set
	for _, name := range names {
		p, err := allowlist.Parse(name)
		if err != nil {
			return nil, fmt.Errorf("%.300q: %w", name, err)
		}
		if err := set.Add(p); err != nil {
			return nil, err
		}
	}
	for _, file := range files {
		if err := set.AddFile(file); err != nil {
			return nil, err
		}
	}
	return set.Lines(), nil
}

// listPackages prints what pairs of a flag and its value allow.
func listPackages(args []string) error {
	values := map[string][]string{}
	for ; len(args) >= 2; args = args[2:] {
		values[args[0]] = append(values[args[0]], args[1])
	}
	list, err := Packages(values["--allow-package"], values["--allow-packages"])
	if err == nil {
		_, err = fmt.Println(strings.Join(list, "\n"))
	}
	return err
}

// newMirror reads the caller's settings, so it must come before confine. mayGrow says that allowPackages may follow.
func (g *gateway) newMirror(packages []string, mayGrow bool) (*mirror.Mirror, error) {
	list, err := allowlist.ParseList(packages)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy: func(r *http.Request) (*url.URL, error) {
			target, err := netrule.ParseTarget(r.URL.Host)
			target.Port = cmp.Or(target.Port, netrule.DefaultPort(r.URL.Scheme))
			return g.dialer.proxyFor(r.URL.Scheme, target), err
		},
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			target, _ := netrule.ParseTarget(address)
			conn, err := g.dialer.dialTrusted(ctx, address)
			return g.meter(target, conn, err)
		},
		TLSHandshakeTimeout: dialTime, MaxResponseHeaderBytes: maxHeaderBytes, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute,
	}
	return mirror.New(list, mayGrow, mirror.Host{
		Transport: transport,
		Warn:      func(warning string) { g.send(&wire.GatewayEvent{Warning: warning}) },
		Refuse: func(what, hint string) {
			g.send(&wire.GatewayEvent{Denial: &wire.Denial{Kind: "package", What: what, Hint: hint}})
		},
	})
}

// mirrorServes reports whether the mirror stands in for an origin, and mirrorServesName for any on a host.
func (g *gateway) mirrorServes(scheme string, target netrule.Target) bool { return false }
func (g *gateway) mirrorServesName(host string) bool                      { return false }

// allowPackages replaces the mirror's list. If it fails, the old one holds.
func (g *gateway) allowPackages(packages []string) error {
	if g.mirror == nil {
		return errors.New("this sandbox has no package mirror; start it with --allow-package")
	}
	list, err := allowlist.ParseList(packages)
	if err != nil {
		return err
	}
	return g.mirror.Allow(list)
}
