package mirror

import (
	"errors"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
	"github.com/jail/jail/nsjail/internal/netrule"
)

// Lock files hold absolute URLs, so the mirror also answers under the registries' own.

// A mount is a registry's URL, and what serves the paths beneath it.
type mount struct {
	origin, path string
	serve        func(w http.ResponseWriter, r *http.Request, rest string) error
}

// mounts returns the public registries and the caller's, for the kinds on a list. The longest paths are first.
func (m *Mirror) mounts(list *allowlist.List) (mounts []mount) {
	python := func(origin, path string, indexes ...*url.URL) {
		mounts = append(mounts, mount{origin, path + "/", func(w http.ResponseWriter, r *http.Request, rest string) error {
			return m.servePyPI(w, r, rest, indexes)
		}})
	}
	npm := func(origin, path string) {
		mounts = append(mounts, mount{origin, path + "/", func(w http.ResponseWriter, r *http.Request, rest string) error {
			base := netrule.WithoutDefaultPort(r.URL.Scheme, origin) + path
			return m.serveNPM(w, r, base, "/"+rest)
		}})
	}
	if list.Has(allowlist.PyPI) && m.pypi != nil {
		for _, index := range m.pypi.uvIndexes {
			python(allowlist.Origin(index), index.Path, index)
		}
		python(allowlist.Origin(m.pypi.indexes[0]), m.pypi.indexes[0].Path, m.pypi.indexes...)
		for _, index := range m.pypi.indexes[1:] {
			python(allowlist.Origin(index), index.Path, index)
		}
		python(allowlist.PyPIOrigin, "/simple", m.pypi.indexes...)
		mounts = append(mounts, mount{allowlist.PyPIOrigin, "/pypi/", m.servePythonRelease},
			mount{allowlist.PyPIFilesOrigin, "/", func(http.ResponseWriter, *http.Request, string) error { return errNotFound }})
	}
	if list.Has(allowlist.NPM) && m.npm != nil {
		for _, scope := range slices.Sorted(maps.Keys(m.npm.registries)) {
			npm(allowlist.Origin(m.npm.registries[scope]), m.npm.registries[scope].Path)
		}
		npm(allowlist.NPMOrigin, "")
		npm(allowlist.YarnOrigin, "")
	}
	slices.SortStableFunc(mounts, func(a, b mount) int { return len(b.path) - len(a.path) })
	return mounts
}

// origins returns all that the mirror stands in for, with or without those that only a lock file names.
func (m *Mirror) origins(ofLocks bool) []string {
	now := m.current.Load()
	m.mutex.Lock()
	defer m.mutex.Unlock()
	origins := slices.Clone(m.fileOrigins)
	if ofLocks {
		origins = append(origins, now.list.FileOrigins...)
	}
	for _, mount := range now.mounts {
		origins = append(origins, mount.origin)
	}
	return origins
}

// Serves reports whether the mirror stands in for an origin: a public registry,
// one of the caller's, or a host of files that an index or a lock file names.
// A lock may be hostile, so it cannot take a host away that is reachable without the mirror.
func (m *Mirror) Serves(scheme string, target netrule.Target, reachable bool) bool {
	return slices.Contains(m.origins(!reachable), scheme+"://"+target.String())
}

// ServesName reports whether [Mirror.Serves] holds for some port of a host.
func (m *Mirror) ServesName(host string) bool {
	return slices.ContainsFunc(m.origins(true), func(origin string) bool {
		address, err := url.Parse(origin)
		return err == nil && address.Hostname() == host
	})
}

// serveOrigin serves a request that was meant for a registry, or for a host of its files.
func (m *Mirror) serveOrigin(w http.ResponseWriter, r *http.Request) error {
	now, origin, file := m.current.Load(), allowlist.Origin(r.URL), path.Base(r.URL.Path)
	i := slices.IndexFunc(now.mounts, func(at mount) bool { return at.origin == origin && strings.HasPrefix(r.URL.Path, at.path) })
	err := errNotFound
	if name, version := allowlist.NPMTarball(r.URL.Path); name != "" {
		err = m.serveTarball(w, r, name, version)
	} else if project := allowlist.PythonFileProject(strings.TrimSuffix(file, ".metadata")); project != "" && now.list.Has(allowlist.PyPI) {
		err = m.servePythonFile(w, r, project, file)
	} else if i >= 0 {
		err = now.mounts[i].serve(w, r, strings.TrimPrefix(r.URL.Path, now.mounts[i].path))
	}
	// Standing in for a host must not hide that the program wanted something else of it.
	if target, badTarget := netrule.ParseTarget(r.URL.Host); badTarget == nil && i < 0 && errors.Is(err, errNotFound) {
		m.host.Refuse("what your registry lacks, at "+target.String(), target.Hint())
	}
	return err
}

// disclose returns a file's URL without credentials, and stands in for its
// origin from now on. It returns "" if a client may not or cannot use that URL.
func (m *Mirror) disclose(upstream *client, address *url.URL) string {
	const maxFileOrigins = 64
	link, origin := withoutCredentials(address), allowlist.Origin(address)
	if origin == "" || m.repeatsCredential(upstream, address) {
		return ""
	} else if slices.ContainsFunc(m.current.Load().mounts, func(at mount) bool { return at.origin == origin }) {
		return link
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if !slices.Contains(m.fileOrigins, origin) {
		// Clients use no proxy for loopback, and nothing listens on that port inside.
		if allowlist.IsLoopback(address) || len(m.fileOrigins) == maxFileOrigins {
			return ""
		}
		m.fileOrigins = append(m.fileOrigins, origin)
	}
	return link
}
