package mirror

import (
	"net/url"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
)

// Directions returns what a sandbox needs of the caller's settings, none of it
// secret: the registries that the mirror stands in for, each HOST:PORT, and
// variables, each NAME=VALUE. Unusable settings are left for [New] to report.
// With publicPyPI, a lock file names pypi.org, and uv would call it stale under another index.
func Directions(list *allowlist.List, publicPyPI bool) (origins, env []string) {
	m := readUpstreams(list, false, Host{})
	for _, mount := range m.mounts(list) {
		if _, origin, ok := strings.Cut(mount.origin, "://"); ok && !slices.Contains(origins, origin) {
			origins = append(origins, origin)
		}
	}
	slices.Sort(origins)

	if m.pypi != nil {
		index := m.pypi.uvDefault
		if index == nil && !publicPyPI {
			index = m.pypi.indexes[0]
		}
		hasToken := func(index *url.URL) bool { return len(tokensIn(index)) > 0 }
		// Left alone, uv takes the project's index or pypi.org, as it does outside.
		if index != nil && allowlist.Origin(index) != allowlist.PyPIOrigin && !hasToken(index) {
			env = append(env, "UV_DEFAULT_INDEX="+m.pypi.spelling(index))
		}
		var extras []string
		for _, index := range slices.DeleteFunc(slices.Clone(m.pypi.uvExtras), hasToken) {
			extras = append(extras, m.pypi.spelling(index))
		}
		if extras != nil {
			env = append(env, "UV_INDEX="+strings.Join(extras, " "))
		}
	}
	if m.golang != nil {
		env = append(env, "GOSUMDB="+m.golang.sums.key)
		if m.golang.sums.exempt != "" {
			env = append(env, "GONOSUMDB="+m.golang.sums.exempt)
		}
	}
	return origins, env
}
