// Package mirror is a read-only mirror of PyPI, npm and a Go module proxy,
// which serves only the packages on a list.
//
// No header, query or body of a request goes upstream: the mirror makes a
// request of its own from a listed name, with the caller's credentials.
package mirror

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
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
	current atomic.Pointer[allowlist.List]
	host    Host
	pypi    *pypiUpstream
	npm     *npmUpstream
	golang  *goUpstream
	// unusable says of a kind of package why it cannot be served.
	unusable map[string]error

	indexes chan struct{}
	mutex   sync.Mutex
	// artifacts holds, for each package whose index was read, the upstream URL
	// of each allowed file or version.
	artifacts map[allowlist.Package]map[string]string
	// narrowed says of each package whether its index was served short of some
	// versions, and none of the rest was taken.
	narrowed map[allowlist.Package]bool
	warned   map[string]bool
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
func New(list allowlist.List, mayGrow bool, host Host) (*Mirror, error) {
	m := &Mirror{
		host: host, indexes: make(chan struct{}, maxIndexes), unusable: map[string]error{},
		artifacts: map[allowlist.Package]map[string]string{}, narrowed: map[allowlist.Package]bool{}, warned: map[string]bool{},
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
	return m, m.Allow(list)
}

// Allow replaces the list, unless it has a kind whose settings are unusable. Requests may be running.
func (m *Mirror) Allow(list allowlist.List) error {
	for _, kind := range slices.Sorted(maps.Keys(m.unusable)) {
		if list.Has(kind) {
			return m.unusable[kind]
		}
	}
	if list.Has(allowlist.NPM) && m.npm.warning != "" {
		m.warn(m.npm.warning)
	}
	m.current.Store(&list)
	return nil
}

func (m *Mirror) list() allowlist.List { return *m.current.Load() }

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
	} else if path, ok := strings.CutPrefix(r.URL.Path, netrule.PyPIPath); ok {
		err = m.servePyPI(w, r, path)
	} else if path, ok := strings.CutPrefix(r.URL.Path, netrule.GoPath); ok {
		// The go command tries every prefix of an import path, and only a 404 lets it go on.
		err, status = m.serveGo(w, r, path), http.StatusNotFound
	} else {
		err = m.serveNPM(w, r)
	}

	switch refused, isRefusal := errors.AsType[refusal](err); {
	case err == nil, r.Context().Err() != nil && !isRefusal:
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

// listed returns a name as its registry spells it, if any version of it is allowed.
func (m *Mirror) listed(kind, name string) (allowlist.Package, error) {
	p, err := allowlist.New(kind, name, "")
	if err != nil {
		return p, errNotFound
	} else if m.list().Versions(kind, p.Name) == nil {
		return p, refusal{Package: p}
	}
	return p, nil
}

func at(p allowlist.Package, version string) allowlist.Package {
	p.Version = version
	return p
}

// withIndex runs work, which holds an index in memory, once fewer than maxIndexes others do.
func (m *Mirror) withIndex(r *http.Request, work func() error) error {
	select {
	case m.indexes <- struct{}{}:
		defer func() { <-m.indexes }()
		return work()
	case <-r.Context().Done():
		return r.Context().Err()
	}
}

func (m *Mirror) remember(p allowlist.Package, artifacts map[string]string, narrowed bool) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.artifacts[p] = artifacts
	if _, known := m.narrowed[p]; !known {
		m.narrowed[p] = narrowed
	}
}

// serveArtifact relays an allowed file from where its package's index says that
// it is. It reads that index first if need be.
func (m *Mirror) serveArtifact(w http.ResponseWriter, r *http.Request, from *client, p allowlist.Package, key string, readIndex func() error) error {
	find := func() string {
		m.mutex.Lock()
		defer m.mutex.Unlock()
		m.narrowed[p] = false
		return m.artifacts[p][key]
	}
	if find() == "" {
		if err := m.withIndex(r, readIndex); err != nil {
			return err
		}
	}
	if address := find(); address != "" {
		return from.relay(w, r, address)
	}
	return errNotFound
}

// ReportPassedOver reports each package of which a client saw the allowed versions and
// took none. A client picks from an index, so it never names the one it wanted.
func (m *Mirror) ReportPassedOver() {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for _, p := range slices.SortedFunc(maps.Keys(m.narrowed), func(a, b allowlist.Package) int { return strings.Compare(a.String(), b.String()) }) {
		if m.narrowed[p] {
			m.host.Refuse(p.String()+" (versions other than "+strings.Join(m.list()[p], " and ")+")", refusal{Package: p}.hint())
		}
	}
	clear(m.narrowed)
}
