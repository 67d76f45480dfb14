package mirror

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
)

const npmShortIndex = "application/vnd.npm.install-v1+json"

// A packument is npm's index of one package, less what installing does not need.
type packument struct {
	Name     string                                `json:"name"`
	Tags     map[string]string                     `json:"dist-tags"`
	Versions map[string]map[string]json.RawMessage `json:"versions"`
	Time     map[string]json.RawMessage            `json:"time,omitempty"`
}

// parseNPMPath reads /NAME and .../NAME/-/NAME-VERSION.tgz. What comes before
// the latter is the path of whichever registry a lock file was made with.
func parseNPMPath(text string) (name, version string) {
	// GitHub Packages has /download/@SCOPE/NAME/VERSION/HASH.
	if p := strings.Split(text, "/"); len(p) == 6 && p[1] == "download" && strings.HasPrefix(p[2], "@") && semver.IsValid("v"+p[4]) {
		return p[2] + "/" + p[3], p[4]
	}
	at := strings.LastIndex(text, "/-/")
	if at < 0 {
		return strings.Trim(text, "/"), ""
	}
	name = path.Base(text[:at])
	version, named := strings.CutPrefix(path.Base(text), name+"-")
	version, archive := strings.CutSuffix(version, ".tgz")
	if !named || !archive || !semver.IsValid("v"+version) {
		return "", ""
	}
	if scope := path.Base(path.Dir(text[:at])); strings.HasPrefix(scope, "@") {
		name = scope + "/" + name
	}
	return name, version
}

func (m *Mirror) serveNPM(w http.ResponseWriter, r *http.Request) error {
	name, version := parseNPMPath(r.URL.Path)
	p, err := m.listed(allowlist.NPM, name)
	if errors.Is(err, errNotFound) {
		return err
	} else if err != nil || version != "" && !m.list().Allows(at(p, version)) {
		return refusal{Package: at(p, version)}
	}
	if version != "" {
		return m.serveArtifact(w, r, m.npm.client, p, version, func() error {
			_, err := m.packument(r.Context(), p, true, "")
			return err
		})
	}

	// npm reads this host as "my registry", so the lock files that it writes work outside too.
	origin := "http://" + r.Host
	if strings.HasPrefix(r.UserAgent(), "npm/") {
		origin = "https://registry.npmjs.org"
	}
	return m.withIndex(r, func() error {
		index, err := m.packument(r.Context(), p, strings.Contains(r.Header.Get("Accept"), npmShortIndex), origin)
		if err != nil {
			return err
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(index)
		return nil
	})
}

// packument returns the allowed versions of a package, with their archives at origin.
func (m *Mirror) packument(ctx context.Context, p allowlist.Package, short bool, origin string) (*packument, error) {
	accept := "application/json"
	if short {
		accept = npmShortIndex + ", application/json;q=0.8"
	}
	scope, _, _ := strings.Cut(p.Name, "/")
	registry := cmp.Or(m.npm.registries[scope], m.npm.registries[""])
	page, err := m.npm.read(ctx, registry.String()+"/"+strings.Replace(p.Name, "/", "%2f", 1), accept)
	if err != nil {
		return nil, err
	}
	index := &packument{Tags: map[string]string{}}
	if json.Unmarshal(page.body, index) != nil || index.Tags == nil {
		return nil, errors.New("the registry's index is malformed")
	}
	artifacts, narrowed := map[string]string{}, false
	for version, manifest := range index.Versions {
		var dist map[string]any
		_ = json.Unmarshal(manifest["dist"], &dist)
		tarball, _ := dist["tarball"].(string)
		address, err := page.address.Parse(tarball)
		if allowed := m.list().Allows(at(p, version)); !allowed || tarball == "" || err != nil {
			narrowed = narrowed || !allowed
			delete(index.Versions, version)
			delete(index.Time, version)
			continue
		}
		artifacts[version], dist["tarball"] = address.String(), origin+"/"+p.Name+"/-/"+path.Base(p.Name)+"-"+version+".tgz"
		manifest["dist"], _ = json.Marshal(dist)
	}
	maps.DeleteFunc(index.Tags, func(_, version string) bool { return artifacts[version] == "" })
	if index.Tags["latest"] == "" && len(artifacts) > 0 {
		index.Tags["latest"] = newest("v", slices.Collect(maps.Keys(artifacts)))
	}
	m.remember(p, artifacts, narrowed)
	return index, nil
}

// newest prefers a release to any pre-release. With prefix, each version is a Go one.
func newest(prefix string, versions []string) string {
	return slices.MaxFunc(versions, func(a, b string) int {
		early := func(version string) int { return min(len(semver.Prerelease(prefix+version)), 1) }
		return cmp.Or(early(b)-early(a), semver.Compare(prefix+a, prefix+b))
	})
}
