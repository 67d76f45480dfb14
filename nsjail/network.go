package nsjail

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
)

const (
	maxHostRules = 1000
	// maxSockets bounds doors and published ports, which each travel in one message.
	maxSockets = 200
)

// A network is the ways in and out that a policy grants.
type network struct {
	rules     netrule.Rules
	pins      []netrule.Pin
	published []netrule.Publication
	packages  []string
}

// resolveNetwork leaves the network namespace closed. It asks PID 1 for
// listening sockets in there, and has a gateway serve them from outside.
func (s *spec) resolveNetwork() error {
	p := s.policy
	egress := len(p.AllowHosts)+len(p.AllowPackages)+len(p.PackageFiles) > 0
	if !egress && len(p.AddHosts)+len(p.Publish) == 0 {
		return nil
	}
	n, err := parseNetwork(p)
	if err != nil {
		return err
	}
	if !egress {
		s.listInHosts(n.pins)
		if len(n.published) == 0 {
			return nil
		}
	}
	if p.Seccomp == "strict" {
		return errors.New("--seccomp strict allows no sockets, which --allow-host, --allow-package and --publish need; use the default profile")
	}
	helper, err := s.cmd.helperPath("network access")
	if err != nil {
		return err
	}
	if err := s.resolvePackages(n); err != nil {
		return err
	}
	s.setup.Network = &wire.Network{Egress: egress, Mirror: len(n.packages) > 0, Inward: len(n.published) > 0}
	if err := n.placeDoors(s.setup.Network); err != nil {
		return err
	}
	if egress {
		s.pointAtProxy()
	}
	s.notes = append(s.notes, n.describe()...)

	g := &gateway{network: n, helper: helper}
	s.gateway = g
	s.onPrepare, s.onReady = append(s.onPrepare, g.start), append(s.onReady, g.handOver)
	return nil
}

func parseNetwork(p *Policy) (*network, error) {
	if len(p.AllowHosts) > maxHostRules || len(p.AddHosts) > maxHostRules || len(p.Publish) > maxSockets {
		return nil, fmt.Errorf("too many network flags: the limits are %d each of --allow-host and --add-host, and %d of --publish", maxHostRules, maxSockets)
	}
	n := new(network)
	for _, text := range p.AllowHosts {
		rules, err := netrule.ParseRule(text)
		if err != nil {
			return nil, fmt.Errorf("--allow-host %q: %w", text, err)
		}
		n.rules = append(n.rules, rules...)
	}
	for _, text := range p.AddHosts {
		pin, err := netrule.ParsePin(text)
		if err != nil {
			return nil, fmt.Errorf("--add-host %q: %w", text, err)
		}
		n.pins = append(n.pins, pin)
	}
	for _, text := range p.Publish {
		publication, err := netrule.ParsePublication(text)
		if err != nil {
			return nil, fmt.Errorf("--publish %q: %w", text, err)
		}
		if !slices.Contains(n.published, publication) {
			n.published = append(n.published, publication)
		}
	}
	return n, nil
}

func (n *network) placeDoors(setup *wire.Network) error {
	for _, rule := range n.rules {
		addr, err := netip.ParseAddr(rule.Host)
		if err == nil && !addr.IsLoopback() && !slices.Contains(setup.Local, rule.Host) {
			setup.Local = append(setup.Local, rule.Host)
		}
		if own := rule.Port == netrule.ProxyPort || rule.Port == netrule.MirrorPort; own && (rule.Subdomains || rule.Host == netrule.Localhost || addr.IsLoopback()) {
			return fmt.Errorf("--allow-host %v: the gateway itself uses that port inside; choose another", rule)
		}
	}
	for _, door := range n.rules.Doors() {
		shared := door.Addr().IsUnspecified() || slices.Contains(netrule.Loopbacks(), door.Addr())
		if shared && slices.ContainsFunc(n.published, func(p netrule.Publication) bool { return p.Inside == door.Port() }) {
			return fmt.Errorf("--publish and --allow-host both need port %d inside; have the program listen on another", door.Port())
		}
		setup.Listen = append(setup.Listen, door.String())
	}
	if len(setup.Listen) > maxSockets {
		return fmt.Errorf("--allow-host needs %d listening sockets, and the limit is %d; allow fewer ports above 1023", len(setup.Listen), maxSockets)
	}
	return nil
}

// listInHosts is all that a pin can do when nothing leads out.
func (s *spec) listInHosts(pins []netrule.Pin) {
	for i := range s.setup.Root.Entries {
		if entry := &s.setup.Root.Entries[i]; entry.Kind == rootfs.File && entry.Path == "/etc/hosts" {
			for _, pin := range pins {
				entry.Text += pin.Addr + " " + pin.Name + "\n"
			}
		}
	}
}

func (s *spec) pointAtProxy() {
	proxy := fmt.Sprint("127.0.0.1:", netrule.ProxyPort)
	for _, name := range []string{"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"} {
		s.suggestEnv(name, "http://"+proxy)
	}
	// Python's httpx will not start if it sees a SOCKS proxy and lacks an extra.
	// An empty all_proxy hides ALL_PROXY from Python, but not from curl or git.
	s.suggestEnv("ALL_PROXY", "socks5h://"+proxy)
	s.suggestEnv("all_proxy", "")
	for _, name := range []string{"NO_PROXY", "no_proxy"} {
		s.suggestEnv(name, "localhost,127.0.0.1,::1,0.0.0.0,127.0.0.0/8,"+userName)
	}
}

// suggestEnv sets a variable unless --env has, in either case.
func (s *spec) suggestEnv(name, value string) {
	if !slices.ContainsFunc(s.spawn.Env, func(variable string) bool {
		set, _, _ := strings.Cut(variable, "=")
		return strings.EqualFold(set, name) && s.setsVariable(set)
	}) {
		s.setEnv(name, value)
	}
}

func (n *network) describe() (lines []string) {
	for _, rule := range n.rules {
		lines = append(lines, "the gateway allows "+rule.String())
	}
	for _, pin := range n.pins {
		lines = append(lines, pin.Name+" is pinned to "+pin.Addr)
	}
	for _, p := range n.published {
		lines = append(lines, fmt.Sprintf("port %d is published at the host's 127.0.0.1:%d", p.Inside, p.Outside))
	}
	for _, name := range n.packages {
		lines = append(lines, "the mirror serves "+name)
	}
	return lines
}
