// Package gateway is the supervisor's side of a sandbox's network. The network
// namespace stays closed: PID 1 opens listening sockets in it, and a jailctl
// process, the gateway, serves them from outside. Package egress is that process.
package gateway

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A Request is the part of a policy that grants network access, as in nsjail.Policy.
type Request struct {
	AllowHosts, AddHosts, Publish, AllowPackages, PackageFiles []string
	WithDeps                                                   bool
}

const (
	maxHostRules = 1000
	// maxSockets bounds listeners and published ports, which each travel in one message.
	maxSockets = 200
)

// Plan adds the network to a plan. It returns nil if that needs no gateway. strict says that the seccomp profile is.
func Plan(b *plan.Builder, editor *mounts.Editor, request Request, programs helper.Programs, strict bool) (*Gateway, error) {
	g := &Gateway{config: wire.Gateway{Landlock: !b.NoLandlock, Seccomp: !b.NoSeccomp}}
	if b.Identity.RemapRoot {
		g.config.RemapID = b.Identity.UID
	}
	if err := g.parse(request); err != nil {
		return nil, err
	}
	egress := len(request.AllowHosts)+len(request.AllowPackages)+len(request.PackageFiles) > 0
	if !egress {
		for _, override := range g.config.HostOverrides {
			editor.AddHost(override.Addr, override.Name)
		}
		if len(g.published) == 0 {
			return nil, nil
		}
	}
	if strict {
		return nil, errors.New("--seccomp strict allows no sockets, which --allow-host, --allow-package and --publish need; use the default profile")
	}
	var err error
	if g.jailctl, err = programs.Find("network access"); err != nil {
		return nil, err
	}
	if g.config.Packages, err = planPackages(b, request, programs); err != nil {
		return nil, err
	}
	b.Setup.Network = &wire.Network{Egress: egress, Mirror: len(g.config.Packages) > 0, Inward: len(g.published) > 0}
	if err := g.placeListeners(b.Setup.Network); err != nil {
		return nil, err
	}
	if egress {
		pointAtProxy(b)
	}
	g.describe(b)
	return g, nil
}

func (g *Gateway) parse(p Request) error {
	if len(p.AllowHosts) > maxHostRules || len(p.AddHosts) > maxHostRules || len(p.Publish) > maxSockets {
		return fmt.Errorf("too many network flags: the limits are %d each of --allow-host and --add-host, and %d of --publish", maxHostRules, maxSockets)
	}
	for _, text := range p.AllowHosts {
		rules, err := netrule.ParseRule(text)
		if err != nil {
			return fmt.Errorf("--allow-host %q: %w", text, err)
		}
		g.config.Rules = append(g.config.Rules, rules...)
	}
	for _, text := range p.AddHosts {
		override, err := netrule.ParseHostOverride(text)
		if err != nil {
			return fmt.Errorf("--add-host %q: %w", text, err)
		}
		g.config.HostOverrides = append(g.config.HostOverrides, override)
	}
	for _, text := range p.Publish {
		publication, err := netrule.ParsePublication(text)
		if err != nil {
			return fmt.Errorf("--publish %q: %w", text, err)
		}
		g.published = plan.AppendNew(g.published, publication)
	}
	return nil
}

func (g *Gateway) placeListeners(setup *wire.Network) error {
	for _, rule := range g.config.Rules {
		addr, err := netip.ParseAddr(rule.Host)
		if err == nil && !addr.IsLoopback() && !slices.Contains(setup.Local, rule.Host) {
			setup.Local = append(setup.Local, rule.Host)
		}
		if own := rule.Port == netrule.ProxyPort || rule.Port == netrule.MirrorPort; own && (rule.Subdomains || rule.Host == netrule.Localhost || addr.IsLoopback()) {
			return fmt.Errorf("--allow-host %v: the gateway itself uses that port inside; choose another", rule)
		}
	}
	for _, listener := range g.config.Rules.Listeners() {
		shared := listener.Addr().IsUnspecified() || slices.Contains(netrule.Loopbacks(), listener.Addr())
		if shared && slices.ContainsFunc(g.published, func(p netrule.Publication) bool { return p.Inside == listener.Port() }) {
			return fmt.Errorf("--publish and --allow-host both need port %d inside; have the program listen on another", listener.Port())
		}
		setup.Listen = append(setup.Listen, listener.String())
	}
	if len(setup.Listen) > maxSockets {
		return fmt.Errorf("--allow-host needs %d listening sockets, and the limit is %d; allow fewer ports above 1023", len(setup.Listen), maxSockets)
	}
	return nil
}

func pointAtProxy(b *plan.Builder) {
	proxy := fmt.Sprint("127.0.0.1:", netrule.ProxyPort)
	for _, name := range []string{"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"} {
		b.SuggestEnv(name, "http://"+proxy)
	}
	// Python's httpx will not start if it sees a SOCKS proxy and lacks an extra.
	// An empty all_proxy hides ALL_PROXY from Python, but not from curl or git.
	b.SuggestEnv("ALL_PROXY", "socks5h://"+proxy)
	b.SuggestEnv("all_proxy", "")
	for _, name := range []string{"NO_PROXY", "no_proxy"} {
		b.SuggestEnv(name, "localhost,127.0.0.1,::1,0.0.0.0,127.0.0.0/8,"+plan.UserName)
	}
}

func (g *Gateway) describe(b *plan.Builder) {
	for _, rule := range g.config.Rules {
		b.Note("the gateway allows " + rule.String())
	}
	for _, override := range g.config.HostOverrides {
		b.Note(override.Name + " is pinned to " + override.Addr)
	}
	for _, p := range g.published {
		b.Note(fmt.Sprintf("port %d is published at the host's 127.0.0.1:%d", p.Inside, p.Outside))
	}
	for _, name := range g.config.Packages {
		b.Note("the mirror serves " + name)
	}
}
