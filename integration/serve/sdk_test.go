// Package serve tests jailctl serve: its features through E2B's stock SDKs, and its guards through plain HTTP.
package serve

import (
	"bytes"
	"embed"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/internal/stage"
)

func TestMain(m *testing.M) { harness.Main(m) }

//go:embed testdata/sdk/*.mjs testdata/sdk/node-version
var sources embed.FS

// The SDKs dial their vendor unless they are told otherwise, so they and the server run where there is only a loopback.
func TestTheStockSDKs(t *testing.T) {
	harness.Need(t, "ip", "setpriv", "curl", "openssl", "python3", "/bin/busybox")
	files, _ := fs.Sub(sources, "testdata/sdk")
	version, _ := fs.ReadFile(files, "node-version")
	node := harness.Install(t, "micromamba", "", `micromamba create -qy -p "$1" --override-channels -c conda-forge nodejs=`+string(bytes.TrimSpace(version)))
	packages := harness.InstallNPM(t, "testdata/sdk", "")
	readme, _ := os.ReadFile(harness.ModuleRoot(t) + "/README.md")
	_, recipe, _ := strings.Cut(string(readme), "```js\n")
	recipe, _, _ = strings.Cut(recipe, "```")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		for _, name := range []string{"server.mjs", "features.mjs"} {
			text, _ := fs.ReadFile(files, name)
			c.WriteFile(name, string(text))
		}
		c.WriteFile("recipe.mjs", recipe)
		c.Check(os.Symlink(packages+"/node_modules", c.Path("node_modules")))
		importImage(c, "small")
		// This Node.js would look for its OpenSSL settings where it was installed, which may be closed to the caller.
		argv := stage.Offline(c.UID, node+"/bin/node", "--openssl-config=/dev/null", "--test-force-exit", "--test-reporter=tap", "features.mjs")
		if out := c.Command(argv[0], argv[1:]...).Run(); out.Code != 0 || !strings.Contains(out.Stdout, "\n# fail 0\n# cancelled 0\n# skipped 0\n") {
			t.Errorf("status %d\n%s%s", out.Code, out.Stdout, out.Stderr)
		}
	})
}

// importImage makes an image with only a shell, and its own name in /marker.
func importImage(c *harness.Caller, name string) {
	c.Bash(`set -e; mkdir -p "$1/bin"; cp /bin/busybox "$1/bin/sh"; echo "$1" >"$1/marker"; $JCTL image import "$1" "./$1"`, name).Run().WantCode(0)
}
