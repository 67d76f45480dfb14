package mirror

import (
	"errors"
	"fmt"
	"net/http"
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
	if listed == nil || request.version != "" && !m.list().Allows(needed) {
		if module.CanonicalVersion(request.version) == request.version {
			p.Version = request.version
		}
		return refusal{p, listed == nil && request.suffix != ".zip" && request.suffix != ".mod" && m.isGuess(p.Name)}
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
	for i, proxy := range m.golang.proxies {
		err = m.golang.relay(w, r, proxy.JoinPath(request.proxyPath()).String())
		if err == nil || !errors.Is(err, errNotFound) && !m.golang.anyFailure[i] {
			break
		}
	}
	return err
}

// isGuess reports whether a path is likely one of the go command's tries at
// which part of an import path is the module.
func (m *Mirror) isGuess(name string) bool {
	for p := range m.list() {
		if p.Kind != allowlist.Go {
			continue
		}
		if rest, inside := strings.CutPrefix(name, p.Name+"/"); inside {
			first, _, _ := strings.Cut(rest, "/")
			if _, major, _ := module.SplitPathVersion(p.Name + "/" + first); major == "" {
				return true
			}
		} else if strings.HasPrefix(p.Name, name+"/") {
			return true
		}
	}
	return !strings.Contains(name, "/")
}
