package mirror

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/module"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
)

// A goRequest is one of MODULE/@v/list, MODULE/@latest and MODULE/@v/VERSION.{info,mod,zip}.
type goRequest struct{ module, version, suffix string }

func parseGoPath(text string) (request goRequest, err error) {
	escaped, file, _ := strings.Cut(text, "/@")
	if request.module, err = module.UnescapePath(escaped); err != nil {
		return request, errNotFound
	}
	request.suffix = file
	if file == "latest" || file == "v/list" {
		return request, nil
	}
	request.suffix = path.Ext(file)
	escaped, ok := strings.CutPrefix(strings.TrimSuffix(file, request.suffix), "v/")
	request.version, err = module.UnescapeVersion(escaped)
	if !ok || err != nil || !slices.Contains([]string{".info", ".mod", ".zip"}, request.suffix) {
		return request, errNotFound
	}
	return request, nil
}

// proxyPath is the request's path at a proxy.
func (r goRequest) proxyPath() string {
	name, _ := module.EscapePath(r.module)
	if r.version == "" {
		return name + "/@" + r.suffix
	}
	version, _ := module.EscapeVersion(r.version)
	return name + "/@v/" + strings.ReplaceAll(version, "%", "%25") + r.suffix
}

func (m *Mirror) serveGo(w http.ResponseWriter, r *http.Request, rest string) error {
	request, err := parseGoPath(rest)
	if err != nil {
		return err
	}
	p := allowlist.Package{Kind: allowlist.Go, Name: request.module}
	listed := m.list().Versions(allowlist.Go, p.Name)
	needed := at(p, request.version)
	if request.suffix != ".zip" {
		needed.Version += allowlist.ModOnly
	}
	isGuess := listed == nil && request.suffix != ".zip" && request.suffix != ".mod" && m.isGuess(p.Name)
	depth := exhaustive
	if isGuess {
		depth = likely
	}
	if request.version == "" && listed == nil && m.closure().search(r.Context(), p, depth, func(allowlist.Package) bool { return true }) {
		listed = m.closure().ranges(p)
	}
	if request.version == "" && listed == nil || request.version != "" && !m.allows(r.Context(), needed, depth) {
		if module.CanonicalVersion(request.version) == request.version {
			p.Version = request.version
		}
		return refusal{p, isGuess}
	}
	if module.MatchPrefixPatterns(m.golang.private, p.Name) {
		m.warn("the package mirror cannot serve " + p.String() + ", which GOPRIVATE or GONOPROXY keeps from every proxy")
		return errNotFound
	}

	if request.version == "" && !slices.Contains(listed, "") {
		whole := slices.DeleteFunc(slices.Clone(listed), func(version string) bool { return strings.HasSuffix(version, allowlist.ModOnly) })
		if request.suffix == "v/list" {
			for _, version := range slices.DeleteFunc(whole, module.IsPseudoVersion) {
				fmt.Fprintln(w, version)
			}
			return nil
		} else if len(whole) == 0 {
			return refusal{Package: p}
		}
		request.version, request.suffix = newest("", whole), ".info"
	}
	return m.golang.eachProxy(func(proxy *url.URL) error {
		return m.golang.relay(w, r, proxy.JoinPath(request.proxyPath()).String(), func() {
			if request.version != "" && module.CanonicalVersion(request.version) == request.version {
				m.closure().take(release{Package: at(p, request.version)})
			}
		})
	})
}

// eachProxy tries the proxies as GOPROXY says to.
func (g *goUpstream) eachProxy(try func(proxy *url.URL) error) (err error) {
	for i, proxy := range g.proxies {
		if err = try(proxy); err == nil || !errors.Is(err, errNotFound) && !g.anyFailure[i] {
			break
		}
	}
	return err
}

func (g *goUpstream) readModule(ctx context.Context, request goRequest) (body []byte, err error) {
	if module.MatchPrefixPatterns(g.private, request.module) {
		return nil, errNotFound
	}
	err = g.eachProxy(func(proxy *url.URL) error {
		page, err := g.read(ctx, proxy.JoinPath(request.proxyPath()).String(), "*/*")
		if err == nil {
			body = page.body
		}
		return err
	})
	return body, err
}

// isGuess reports whether a path is likely one of the go command's tries at
// which part of an import path is the module.
func (m *Mirror) isGuess(name string) bool {
	for _, listed := range m.list().Names(allowlist.Go) {
		if rest, inside := strings.CutPrefix(name, listed+"/"); inside {
			first, _, _ := strings.Cut(rest, "/")
			if _, major, _ := module.SplitPathVersion(listed + "/" + first); major == "" {
				return true
			}
		} else if strings.HasPrefix(listed, name+"/") {
			return true
		}
	}
	return !strings.Contains(name, "/")
}
