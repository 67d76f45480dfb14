package allowlist

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/jail/jail/nsjail/internal/netrule"
)

// The public registries, as [Origin] writes them.
const (
	PyPIOrigin      = "https://pypi.org:443"
	PyPIFilesOrigin = "https://files.pythonhosted.org:443"
	NPMOrigin       = "https://registry.npmjs.org:443"
	YarnOrigin      = "https://registry.yarnpkg.com:443"
)

// Origin returns a URL's SCHEME://HOST:PORT, or "" unless it is http or https.
func Origin(address *url.URL) string {
	port := netrule.DefaultPort(address.Scheme)
	if port == 0 || !madeOf(address.Hostname(), "-_.:") {
		return ""
	}
	return address.Scheme + "://" + net.JoinHostPort(strings.ToLower(address.Hostname()), cmp.Or(address.Port(), fmt.Sprint(port)))
}

// IsLoopback reports whether a URL, inside a sandbox, names the sandbox itself.
func IsLoopback(address *url.URL) bool {
	addr, err := netip.ParseAddr(address.Hostname())
	return strings.EqualFold(address.Hostname(), "localhost") || err == nil && (addr.IsLoopback() || addr.IsUnspecified())
}

// addFileOrigin notes where a lock file says that a package is. The mirror
// answers in that host's place and never connects to it, so a hostile lock gains nothing.
func (s *Set) addFileOrigin(text string) {
	const maxFileOrigins, maxOriginBytes = 16, 300
	address, err := url.Parse(text)
	if err != nil || IsLoopback(address) || len(s.origins) == maxFileOrigins {
		return
	}
	origin := Origin(address)
	if len(origin) <= maxOriginBytes && !slices.Contains(s.origins, origin) && !slices.Contains([]string{"", PyPIFilesOrigin, NPMOrigin, YarnOrigin}, origin) {
		s.origins = append(s.origins, origin)
	}
}

// NPMTarball reads the path .../NAME/-/NAME-VERSION.tgz, and returns "" for any
// other. What comes before the name is the path of whichever registry a lock file was made with.
func NPMTarball(text string) (name, version string) {
	// GitHub Packages has /download/@SCOPE/NAME/VERSION/HASH.
	if p := strings.Split(text, "/"); len(p) == 6 && p[1] == "download" && strings.HasPrefix(p[2], "@") && semver.IsValid("v"+p[4]) {
		return p[2] + "/" + p[3], p[4]
	}
	at := strings.LastIndex(text, "/-/")
	if at < 0 {
		return "", ""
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
