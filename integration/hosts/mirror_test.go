package hosts

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestPackagesComeFromAptsOwnMirror(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "apt-get")
	t.Parallel()
	const packages = "Package: a\nVersion: 1\nArchitecture: all\n"
	labels := map[string]string{"security": "Debian-Security", "main": "Debian"}
	var asked atomic.Value // the archive that was asked for the other release
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch archive, file, _ := strings.Cut(r.URL.Path[1:], "/dists/"); file {
		case "own/Release":
			fmt.Fprintf(w, "Origin: Debian\nLabel: %s\nDate: Sat, 01 Jan 2022 00:00:00 UTC\nSHA256:\n %x %d main/binary-amd64/Packages\n",
				labels[archive], sha256.Sum256([]byte(packages)), len(packages))
		case "own/main/binary-amd64/Packages":
			fmt.Fprint(w, packages)
		case "other/InRelease":
			asked.Store(archive)
			fallthrough
		default:
			http.NotFound(w, r)
		}
	}))
	defer mirror.Close()

	c := harness.Self(t)
	c.Mkdir("apt/var/lib/apt/lists/partial")
	c.WriteFile("apt/etc/apt/sources.list", fmt.Sprintf("deb [trusted=yes arch=amd64] %[1]s/security own main\ndeb [trusted=yes arch=amd64] %[1]s/main own main\n", mirror.URL))
	c.Setenv("APT_CONFIG", c.WriteFile("apt.conf", fmt.Sprintf("Dir %q;\n", c.Path("apt"))))
	unpack := func() harness.Output {
		return c.Command(harness.ModuleRoot(t)+"/.ci/unpack-packages", c.Path("out"), "other", "amd64", "a").Run()
	}
	unpack().WantCode(1).WantStderr("apt-get update", "DEBIAN_MIRROR")
	c.Command("apt-get", "update").Run().WantCode(0)
	if out := unpack(); asked.Load() != "main" || c.Exists("out") {
		t.Errorf("asked the archive %v:\n%v", asked.Load(), out)
	}
}
