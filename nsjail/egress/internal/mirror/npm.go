package mirror

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
)

const (
	npmShortIndex = "application/vnd.npm.install-v1+json"
	publicNPM     = "https://registry.npmjs.org"
)

// A packument is npm's index of one package, less what installing does not need.
type packument struct {
	Name     string                                `json:"name"`
	Tags     map[string]string                     `json:"dist-tags"`
	Versions map[string]map[string]json.RawMessage `json:"versions"`
	Time     map[string]json.RawMessage            `json:"time,omitempty"`
	Modified json.RawMessage                       `json:"modified,omitempty"`
}

// parseNPMPath reads /NAME and /NAME/VERSION, where VERSION may be a tag.
func parseNPMPath(text string) (name, version string) {
	parts := strings.Split(strings.Trim(text, "/"), "/")
	if strings.HasPrefix(parts[0], "@") && len(parts) > 1 {
		parts = append([]string{parts[0] + "/" + parts[1]}, parts[2:]...)
	}
	if len(parts) > 2 {
		return "", ""
	}
	return parts[0], strings.Join(parts[1:], "")
}

// serveNPM serves a path of a registry whose URL, as the client knows it, is base.
func (m *Mirror) serveNPM(w http.ResponseWriter, r *http.Request, base, rest string) error {
	if name, version := allowlist.NPMTarball(rest); name != "" {
		return m.serveTarball(w, r, name, version)
	}
	name, version := parseNPMPath(rest)
	p, shown, err := m.listed(r.Context(), allowlist.NPM, name)
	if err != nil {
		return err
	} else if exact, err := allowlist.New(allowlist.NPM, name, version); err == nil && version != "" && !shown(exact.Version) {
		return refusal{Package: exact}
	}
	return m.withIndex(r.Context(), func() error {
		index, err := m.packument(r.Context(), p, version == "" && strings.Contains(r.Header.Get("Accept"), npmShortIndex))
		if err != nil {
			return err
		}
		m.narrow(index, p, shown, func(version string) string { return m.tarballLink(r, base, at(p, version)) })
		var answer any = index
		if version != "" {
			manifest, ok := index.Versions[cmp.Or(index.Tags[version], strings.TrimPrefix(version, "v"))]
			if !ok {
				return errNotFound
			}
			answer = manifest
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer)
		return nil
	})
}

func (m *Mirror) serveTarball(w http.ResponseWriter, r *http.Request, name, version string) error {
	p, err := allowlist.New(allowlist.NPM, name, "")
	if err != nil {
		return errNotFound
	} else if !m.allows(r.Context(), at(p, version), exhaustive) {
		return refusal{Package: at(p, version)}
	}
	found, err := m.findArtifact(r.Context(), p, version, func() error {
		_, err := m.packument(r.Context(), p, true)
		return err
	})
	if err != nil {
		return err
	}
	m.closure().take(release{Package: at(p, version)})
	return m.npm.relay(w, r, found.address.String(), nil)
}

// tarballLink is where a client is told that a version is, so that the lock file that it writes works outside too.
func (m *Mirror) tarballLink(r *http.Request, base string, p allowlist.Package) string {
	usual := "/" + p.Name + "/-/" + path.Base(p.Name) + "-" + p.Version + ".tgz"
	switch agent := r.UserAgent(); {
	case strings.HasPrefix(agent, "npm/"):
		return publicNPM + usual // which npm reads as "my registry"
	case strings.HasPrefix(agent, "yarn/1."): // it records the URL as it is
		address := m.artifact(at(p, ""), p.Version).address
		if name, version := allowlist.NPMTarball(address.Path); name != p.Name || version != p.Version {
			address = m.npm.registryOf(p.Name).JoinPath(usual)
		}
		return cmp.Or(m.disclose(m.npm.client, address), publicNPM+usual)
	}
	return base + usual // pnpm and later Yarns record no URL that has this form
}

func (n *npmUpstream) registryOf(name string) *url.URL {
	scope, _, _ := strings.Cut(name, "/")
	return cmp.Or(n.registries[scope], n.registries[""])
}

// packument returns every version of a package that has an archive, allowed or not.
func (m *Mirror) packument(ctx context.Context, p allowlist.Package, short bool) (*packument, error) {
	accept := "application/json"
	if short {
		accept = npmShortIndex + ", application/json;q=0.8"
	}
	page, err := m.npm.read(ctx, m.npm.registryOf(p.Name).String()+"/"+strings.Replace(p.Name, "/", "%2f", 1), accept)
	if err != nil {
		return nil, err
	}
	index := &packument{Tags: map[string]string{}}
	if json.Unmarshal(page.body, index) != nil || index.Tags == nil {
		return nil, errors.New("the registry's index is malformed")
	}
	artifacts := map[string]artifact{}
	for version, manifest := range index.Versions {
		var dist struct{ Tarball string }
		_ = json.Unmarshal(manifest["dist"], &dist)
		if address, err := page.address.Parse(dist.Tarball); dist.Tarball != "" && err == nil {
			artifacts[version] = artifact{address: address}
		} else {
			delete(index.Versions, version)
		}
	}
	m.remember(p, artifacts)
	return index, nil
}

// narrow leaves an index with the versions that are shown, and their archives at link.
func (m *Mirror) narrow(index *packument, p allowlist.Package, shown func(version string) bool, link func(version string) string) {
	narrowed := false
	for version, manifest := range index.Versions {
		if !shown(version) {
			narrowed = true
			delete(index.Versions, version)
			delete(index.Time, version)
			continue
		}
		dist := map[string]any{}
		_ = json.Unmarshal(manifest["dist"], &dist)
		dist["tarball"] = link(version)
		manifest["dist"], _ = json.Marshal(dist)
	}
	maps.DeleteFunc(index.Tags, func(_, version string) bool { return index.Versions[version] == nil })
	if index.Tags["latest"] == "" && len(index.Versions) > 0 {
		index.Tags["latest"] = newest("v", slices.Collect(maps.Keys(index.Versions)))
	}
	m.noteIndex(p, narrowed)
}

// preferred puts a release after any pre-release. With prefix, each version is a Go one.
func preferred(prefix, a, b string) int {
	early := func(version string) int { return min(len(semver.Prerelease(prefix+version)), 1) }
	return cmp.Or(early(b)-early(a), semver.Compare(prefix+a, prefix+b))
}

func newest(prefix string, versions []string) string {
	return slices.MaxFunc(versions, func(a, b string) int { return preferred(prefix, a, b) })
}
