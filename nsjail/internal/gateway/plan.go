// Package gateway is the supervisor's side of a sandbox's network. The network
// namespace stays closed: PID 1 opens listening sockets in it, and a jailctl
// process, the gateway, serves them from outside. Package egress is that process.
package gateway

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A Request is the part of a policy that grants network access, as in nsjail.Policy.
type Request struct {
	AllowHosts, AllowURLs, Secrets, AddHosts, Publish, AllowPackages, PackageFiles []string
	AllowInternet, WithDeps, Foreign                                               bool
}

const (
	maxHostRules = 1000
	// maxSockets bounds listeners and published ports, which each travel in one message.
	maxSockets = 200
)

// An access is all that has been granted.
type access struct {
	wire.Grants
	published []netrule.Publication
	// hosts counts the flags that named one. wantsEgress holds even where the flags turned out to allow nothing.
	hosts       int
	wantsEgress bool
}

// Plan adds the network to a plan. It returns nil if that can never need a gateway. strict says that the seccomp profile is.
func Plan(b *plan.Builder, editor *mounts.Editor, request Request, programs helper.Programs, strict bool) (*Gateway, error) {
	g := &Gateway{programs: programs, strict: strict, config: wire.Gateway{Landlock: !b.NoLandlock, Seccomp: !b.NoSeccomp, MayGrow: b.Resident}}
	if b.Identity.RemapRoot {
		g.config.RemapID = b.Identity.UID
	}
	var network wire.Network
	var err error
	if g.access, network, err = g.extend(b, request); err != nil {
		return nil, err
	}
	if !g.wantsEgress {
		for _, override := range g.HostOverrides {
			editor.AddHost(override.Addr, override.Name)
		}
	}
	if !g.isNeeded() && !b.Resident {
		return nil, nil
	}
	network.Inward = len(g.published) > 0 || b.Resident
	b.Setup.Network = &network
	if g.EndsTLS() || b.Resident {
		editor.AddTrustFiles()
		g.trust.usual, g.config.SystemBundle = editor.UsualAuthorities(), mounts.HostAuthorities()
	}
	if g.EndsTLS() {
		g.trust.java = editor.CoverTrustStores()
	}
	g.describe(b)
	return g, nil
}

func (a *access) isNeeded() bool { return a.wantsEgress || len(a.published) > 0 }

// extend returns what is granted once a request is, and the sockets that this takes beyond
// those that there are. It sets in b the variables that clients need, and leaves g as it is.
func (g *Gateway) extend(b *plan.Builder, request Request) (next access, network wire.Network, err error) {
	next = g.access // its lists are only appended to
	if err := next.parse(request); err != nil {
		return next, network, err
	} else if err := next.addSecrets(b, request.Secrets, request.Foreign); err != nil {
		return next, network, err
	}
	next.wantsEgress = next.wantsEgress || next.Internet || len(next.Rules)+len(request.AllowPackages)+len(request.PackageFiles) > 0
	if next.isNeeded() && g.strict {
		return next, network, errors.New("--seccomp strict allows no sockets, which the network flags need; use the default profile")
	} else if next.isNeeded() {
		if _, err := g.programs.Find("network access"); err != nil {
			return next, network, err
		}
	}
	packages, origins, err := planPackages(b, request, g.programs)
	if err != nil {
		return next, network, err
	}
	if len(next.Packages) > 0 {
		packages = slices.Compact(slices.Sorted(slices.Values(slices.Concat(next.Packages, packages))))
	}
	next.Packages = packages
	next.Listed = plan.AppendNew(next.Listed, next.Rules...)
	next.addOrigins(origins)
	if network, err = next.sockets(); err != nil {
		return next, network, err
	}
	had, _ := g.sockets()
	network.Egress, network.Mirror = network.Egress && !had.Egress, network.Mirror && !had.Mirror
	network.Listen = slices.DeleteFunc(network.Listen, func(address string) bool { return slices.Contains(had.Listen, address) })
	for _, p := range next.published[len(g.published):] {
		network.Published = append(network.Published, p.Inside)
	}
	if next.wantsEgress {
		pointAtProxy(b)
	}
	if next.EndsTLS() {
		pointAtTrust(b)
	}
	if next.Internet {
		b.Unconfine("the program can reach every public address, and send there whatever it can read")
	}
	return next, network, nil
}

// addOrigins lists the registries that the mirror stands in for, each HOST:PORT, so that a client can reach them with no proxy.
func (a *access) addOrigins(origins []string) {
	for _, origin := range origins {
		if target, err := netrule.ParseTarget(origin); err == nil && target.Port != 0 {
			a.Listed = plan.AppendNew(a.Listed, netrule.Rule{Target: target})
		}
	}
}

func (a *access) parse(p Request) error {
	a.hosts += len(p.AllowHosts) + len(p.AllowURLs) + len(p.Secrets)
	if a.hosts > maxHostRules || len(a.HostOverrides)+len(p.AddHosts) > maxHostRules || len(a.published)+len(p.Publish) > maxSockets {
		return fmt.Errorf("too many network flags: the limits are %d of --allow-host, --allow-url and --secret together, as many of --add-host, and %d of --publish", maxHostRules, maxSockets)
	}
	a.Internet = a.Internet || p.AllowInternet
	for _, text := range p.AllowHosts {
		rules, err := netrule.ParseRule(text)
		if err != nil {
			return fmt.Errorf("--allow-host %q: %w", text, err)
		}
		a.Rules = append(a.Rules, rules...)
	}
	for _, text := range p.AllowURLs {
		rule, err := netrule.ParseRequestRule(text)
		if err != nil {
			text, _, _ = strings.Cut(text, "?") // a query or a login may hold a key
			return fmt.Errorf("--allow-url %.300q: %w", text[strings.LastIndexByte(text, '@')+1:], err)
		}
		a.Rules, a.Requests = plan.AppendNew(a.Rules, rule.Rule), append(a.Requests, rule)
	}
	for _, text := range p.AddHosts {
		override, err := netrule.ParseHostOverride(text)
		if err != nil {
			return fmt.Errorf("--add-host %q: %w", text, err)
		}
		a.HostOverrides = append(a.HostOverrides, override)
	}
	for _, text := range p.Publish {
		publication, err := netrule.ParsePublication(text)
		if err != nil {
			return fmt.Errorf("--publish %q: %w", text, err)
		}
		a.published = plan.AppendNew(a.published, publication)
	}
	return nil
}

// sockets are those that the gateway needs in the sandbox, but for Inward.
func (a *access) sockets() (network wire.Network, err error) {
	network = wire.Network{Egress: a.wantsEgress, Mirror: len(a.Packages) > 0}
	for _, rule := range a.Listed {
		addr, err := netip.ParseAddr(rule.Host)
		if err == nil && !addr.IsLoopback() {
			network.Local = plan.AppendNew(network.Local, rule.Host)
		}
		if own := rule.Port == netrule.ProxyPort || rule.Port == netrule.MirrorPort; own && (rule.Subdomains || rule.Host == netrule.Localhost || addr.IsLoopback()) {
			return network, fmt.Errorf("--allow-host %v: the gateway itself uses that port inside; choose another", rule)
		}
	}
	listeners := a.Listed.Listeners()
	if a.Internet {
		network.Local = append(network.Local, netip.IPv4Unspecified().String())
		for _, port := range netrule.InternetPorts {
			listeners = plan.AppendNew(listeners, netip.AddrPortFrom(netip.IPv4Unspecified(), port))
		}
	}
	for _, listener := range listeners {
		shared := listener.Addr().IsUnspecified() || slices.Contains(netrule.Loopbacks(), listener.Addr())
		if shared && slices.ContainsFunc(a.published, func(p netrule.Publication) bool { return p.Inside == listener.Port() }) {
			return network, fmt.Errorf("--publish and --allow-host both need port %d inside; have the program listen on another", listener.Port())
		}
		network.Listen = append(network.Listen, listener.String())
	}
	if len(network.Listen) > maxSockets {
		return network, fmt.Errorf("--allow-host needs %d listening sockets, and the limit is %d; allow fewer ports above 1023", len(network.Listen), maxSockets)
	}
	return network, nil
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

func (a *access) describe(b *plan.Builder) {
	if a.Internet {
		b.Note("the gateway allows every public address")
	}
	for _, rule := range a.Rules {
		if !a.Requests.Restrict(rule.Target) {
			b.Note("the gateway allows " + rule.String())
		}
	}
	for _, rule := range a.Requests {
		b.Note("the gateway allows the requests " + rule.String())
	}
	for _, override := range a.HostOverrides {
		b.Note(override.Name + " is pinned to " + override.Addr)
	}
	for _, p := range a.published {
		b.Note(fmt.Sprintf("port %d is published at the host's 127.0.0.1:%d", p.Inside, p.Outside))
	}
	for _, name := range a.Packages {
		b.Note("the mirror serves " + name)
	}
}
