package egress

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
	"github.com/jail/jail/nsjail/egress/internal/mirror"
	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
)

// An Allowed is one package, or with a final *, every package that starts so.
type Allowed = allowlist.Entry

// ParsePackage reads a line of the mirror's list. It fails for a line that is about no package.
func ParsePackage(line string) (Allowed, error) { return allowlist.ParseLine(line) }

// Packages returns the mirror's list for a policy's AllowPackages and PackageFiles, in each registry's own spelling, sorted.
func Packages(names, files []string) (list []string, err error) {
	set, err := gatherPackages(names, files, false)
	return set.Lines(), err
}

func gatherPackages(names, files []string, withDeps bool) (set allowlist.Set, err error) {
	for _, name := range names {
		entry, err := allowlist.Parse(name)
		if err != nil {
			return set, fmt.Errorf("%.300q: %w", name, err)
		}
		entry.WithDeps = withDeps
		if err := set.Add(entry); err != nil {
			return set, err
		}
	}
	for _, file := range files {
		if err := set.AddFile(file); err != nil {
			return set, err
		}
	}
	return set, nil
}

// listPackages prints what pairs of a flag and its value allow, and what clients
// need in order to get it. Each line is "package", "origin" or "env", and a value.
func listPackages(args []string) error {
	values := map[string][]string{}
	for ; len(args) >= 2; args = args[2:] {
		values[args[0]] = append(values[args[0]], args[1])
	}
	set, err := gatherPackages(values["--allow-package"], values["--allow-packages"], values["--with-deps"] != nil)
	if err != nil {
		return err
	}
	packages := set.Lines()
	list, err := allowlist.ParseList(packages)
	if err != nil {
		return err
	}
	origins, env := mirror.Directions(list, set.UsesPublicPyPI)
	// npm can move all of a lock file's URLs to the mirror, or only the public registry's.
	// A dependency on a URL must stay where it is, and the mirror then stands in for the other hosts.
	if set.HasTarballURLs {
		env = append(env, "npm_config_replace_registry_host=npmjs")
	} else if list.Has(allowlist.NPM) {
		env = append(env, "npm_config_replace_registry_host=always")
	}

	out := bufio.NewWriter(os.Stdout)
	for what, lines := range map[string][]string{"package": packages, "origin": origins, "env": env} {
		for _, line := range lines {
			fmt.Fprintln(out, what, strings.ReplaceAll(line, "\n", ""))
		}
	}
	return out.Flush()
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
			upstream := g.dialer.proxyFor(r.URL.Scheme, target)
			return upstream, cmp.Or(err, g.dialer.checkRegistry(target.Host, upstream != nil))
		},
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			target, _ := netrule.ParseTarget(address)
			conn, err := g.dialer.dialTrusted(ctx, address, "")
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
func (g *gateway) mirrorServes(scheme string, target netrule.Target) bool {
	return g.mirror != nil && g.mirror.Serves(scheme, target, g.dialer.mayTry(target))
}

func (g *gateway) mirrorServesName(host string) bool {
	return g.mirror != nil && g.mirror.ServesName(host)
}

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
