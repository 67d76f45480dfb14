// Package mirror is a read-only mirror of PyPI, npm and a Go module proxy,
// which serves only the packages on a list, and if asked, their dependencies.
//
// No header, query or body of a request goes upstream: the mirror makes a
// request of its own from a listed name, with the caller's credentials.
package mirror

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
	"github.com/jail/jail/nsjail/internal/netrule"
)

// maxIndexes bounds how many indexes, which can be large, are in memory at once.
const maxIndexes = 4

type Mirror struct {
	current atomic.Pointer[grant]
	host    Host
	pypi    *pypiUpstream
	npm     *npmUpstream
	golang  *goUpstream
	// unusable says of a kind of package why it cannot be served.
	unusable map[string]error
	// secrets are the credentials for the caller's registries, and what may be such in their paths.
	secrets []string

	indexes chan struct{}
	mutex   sync.Mutex
	// artifacts holds, for each package whose index was read, each file by its name or version.
	artifacts map[allowlist.Package]map[string]artifact
	// fileOrigins are those of the links that clients were given.
	fileOrigins []string
	// narrowed says of each package whether its index was served short of some
	// versions, and none of the rest was taken.
	narrowed map[allowlist.Package]bool
	warned   map[string]bool
}

// A grant is all that follows from one list.
type grant struct {
	list    *allowlist.List
	closure *closure
	mounts  []mount
}

// An artifact is a file at an upstream registry.
type artifact struct {
	name        string
	address     *url.URL
	hasMetadata bool
}

// metadata is the file beside a Python archive (PEP 658).
func (a artifact) metadata() artifact {
	address := *a.address
	address.Path, address.RawPath = address.Path+".metadata", address.EscapedPath()+".metadata"
	return artifact{address: &address}
}

// A Host is what a Mirror needs of the gateway.
type Host struct {
	// Transport is cloned for each kind of registry.
	Transport *http.Transport
	Refuse    func(what, hint string)
	Warn      func(warning string)
}

// New reads the caller's settings for each kind of package on the list. With
// mayGrow it reads every kind's, since they are out of reach by the time of [Mirror.Allow].
func New(list *allowlist.List, mayGrow bool, host Host) (*Mirror, error) {
	m := readUpstreams(list, mayGrow, host)
	return m, m.Allow(list)
}

func readUpstreams(list *allowlist.List, mayGrow bool, host Host) *Mirror {
	m := &Mirror{
		host: host, indexes: make(chan struct{}, maxIndexes), unusable: map[string]error{},
		artifacts: map[allowlist.Package]map[string]artifact{}, narrowed: map[allowlist.Package]bool{}, warned: map[string]bool{},
	}
	read := func(kind, client string, settings func() error) {
		if !mayGrow && !list.Has(kind) {
			m.unusable[kind] = fmt.Errorf("the mirror started without %s's settings; allow such a package from the start", client)
		} else if err := settings(); err != nil {
			m.unusable[kind] = fmt.Errorf("read %s's settings: %w", client, err)
		}
	}
	read(allowlist.PyPI, "pip", func() (err error) { m.pypi, err = readPipSettings(host); return err })
	read(allowlist.NPM, "npm", func() (err error) { m.npm, err = readNPMSettings(host); return err })
	read(allowlist.Go, "go", func() (err error) { m.golang, err = readGoSettings(host); return err })
	note := func(upstream *client, registries []*url.URL) {
		for _, registry := range registries {
			m.secrets = slices.Concat(m.secrets, tokensIn(registry), upstream.credentialsFor(registry))
		}
	}
	if m.pypi != nil {
		note(m.pypi.client, slices.Concat(m.pypi.indexes, m.pypi.uvIndexes))
	}
	if m.npm != nil {
		note(m.npm.client, slices.Collect(maps.Values(m.npm.registries)))
	}
	return m
}

// Allow replaces the list, unless it has a kind whose settings are unusable. Requests may be running.
func (m *Mirror) Allow(list *allowlist.List) error {
	for _, kind := range slices.Sorted(maps.Keys(m.unusable)) {
		if list.Has(kind) {
			return m.unusable[kind]
		}
	}
	if list.Has(allowlist.NPM) && m.npm.warning != "" {
		m.warn(m.npm.warning)
	}
	next := &grant{list: list, mounts: m.mounts(list)}
	if old := m.current.Load(); old != nil && old.closure.extend(list.Roots) {
		next.closure = old.closure
	} else {
		next.closure = newClosure(&upstreams{Mirror: m}, m.warn)
		next.closure.extend(list.Roots)
	}
	m.current.Store(next)
	return nil
}

func (m *Mirror) list() *allowlist.List { return m.current.Load().list }

func (m *Mirror) closure() *closure { return m.current.Load().closure }

// errNotFound is for what no registry has, and for a path that means nothing.
var errNotFound = errors.New("not found")

// A refusal is a package or version that is not on the list.
type refusal struct {
	allowlist.Package
	// probe says that the client is only guessing, and will do without.
	probe bool
}

func (r refusal) hint() string { return "--allow-package " + r.String() }

func (r refusal) Error() string { return "refused " + r.String() + "; allow it with " + r.hint() }

func (m *Mirror) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var err error
	status := http.StatusForbidden
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		m.host.Refuse("a write to the package mirror", "")
		err, status = errors.New("the package mirror is read-only"), http.StatusMethodNotAllowed
	} else if r.URL.Host != "" {
		err = m.serveOrigin(w, r)
	} else if path, ok := strings.CutPrefix(r.URL.Path, netrule.PyPIPath); ok {
		err = m.servePyPI(w, r, path, nil)
	} else if path, ok := strings.CutPrefix(r.URL.Path, netrule.GoPath+"sumdb/"); ok {
		err = m.serveSumDB(w, r, path)
	} else if path, ok := strings.CutPrefix(r.URL.Path, netrule.GoPath); ok {
		// The go command tries every prefix of an import path, and only a 404 lets it go on.
		err, status = m.serveGo(w, r, path), http.StatusNotFound
	} else {
		err = m.serveNPM(w, r, "http://"+r.Host, r.URL.Path)
	}

	switch refused, isRefusal := errors.AsType[refusal](err); {
	case err == nil, r.Context().Err() != nil && (!isRefusal || len(m.list().Roots) > 0): // a search that was cut short proves nothing
		return
	case isRefusal && !refused.probe:
		m.host.Refuse(refused.String(), refused.hint())
	case errors.Is(err, errNotFound):
		status = http.StatusNotFound
	case !isRefusal && status != http.StatusMethodNotAllowed:
		status = http.StatusBadGateway
		if _, lasting := errors.AsType[rejection](err); lasting {
			status = http.StatusFailedDependency // which no client retries
		}
		m.warn("the package mirror: " + err.Error())
	}
	w.Header().Set("Npm-Notice", "jail: "+strings.ToValidUTF8(err.Error(), "")) // npm prints this, and not the body
	http.Error(w, "jail: "+err.Error(), status)
}

// warn says each thing once, and only so many things.
func (m *Mirror) warn(warning string) {
	const maxWarnings = 8
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if !m.warned[warning] && len(m.warned) < maxWarnings {
		m.warned[warning] = true
		m.host.Warn(warning)
	}
}

// listed returns a name as its registry spells it, if any version of it is
// allowed, and which versions its index shows. A dependency's shows them all:
// a client reads it once, perhaps before the mirror knows every range that is needed.
func (m *Mirror) listed(ctx context.Context, kind, name string) (p allowlist.Package, shown func(version string) bool, err error) {
	if p, err = allowlist.New(kind, name, ""); err != nil {
		return p, nil, errNotFound
	}
	list, depth := m.list(), likely
	versions := list.Versions(kind, p.Name)
	if versions == nil {
		depth = exhaustive
	}
	isChosen := slices.ContainsFunc(list.Roots, func(root allowlist.Entry) bool { return root.Version != "" && root.Covers(p) })
	if slices.Contains(versions, "") || !isChosen && m.closure().search(ctx, p, depth, func(allowlist.Package) bool { return true }) {
		return p, func(string) bool { return true }, nil
	} else if versions == nil {
		return p, nil, refusal{Package: p}
	}
	return p, func(version string) bool { return list.Allows(at(p, version)) }, nil
}

// allows reports whether one version is listed, or is a dependency.
func (m *Mirror) allows(ctx context.Context, p allowlist.Package, depth int) bool {
	return m.list().Allows(p) || m.closure().search(ctx, p, depth, func(need allowlist.Package) bool { return need.Admits(p.Version) })
}

func at(p allowlist.Package, version string) allowlist.Package {
	p.Version = version
	return p
}

// withIndex runs work, which holds an index in memory, once fewer than maxIndexes others do.
func (m *Mirror) withIndex(ctx context.Context, work func() error) error {
	select {
	case m.indexes <- struct{}{}:
		defer func() { <-m.indexes }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// remember keeps what an index said of a package's files.
func (m *Mirror) remember(p allowlist.Package, artifacts map[string]artifact) {
	m.closure().meet(p)
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if known := m.artifacts[p]; known != nil {
		maps.Copy(known, artifacts)
	} else {
		m.artifacts[p] = artifacts
	}
}

// noteIndex notes that a client was sent a package's index.
func (m *Mirror) noteIndex(p allowlist.Package, narrowed bool) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if _, known := m.narrowed[p]; !known {
		m.narrowed[p] = narrowed
	}
}

func (m *Mirror) artifact(p allowlist.Package, key string) artifact {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return m.artifacts[p][key]
}

// findArtifact returns a file that a client is taking. It reads the package's index first if need be.
func (m *Mirror) findArtifact(ctx context.Context, p allowlist.Package, key string, readIndex func() error) (artifact, error) {
	if m.artifact(p, key).address == nil {
		if err := m.withIndex(ctx, readIndex); err != nil {
			return artifact{}, err
		}
	}
	found := m.artifact(p, key)
	if found.address == nil {
		return found, errNotFound
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.narrowed[p] = false
	return found, nil
}

// ReportPassedOver reports each package of which a client saw the allowed versions and
// took none. A client picks from an index, so it never names the one it wanted.
func (m *Mirror) ReportPassedOver() {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for _, p := range slices.SortedFunc(maps.Keys(m.narrowed), func(a, b allowlist.Package) int { return strings.Compare(a.String(), b.String()) }) {
		if m.narrowed[p] {
			m.host.Refuse(p.String()+" (versions other than "+strings.Join(m.list().Versions(p.Kind, p.Name), " and ")+")", refusal{Package: p}.hint())
		}
	}
	clear(m.narrowed)
}
