package harness

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// NodeModules returns a node_modules folder, readable by all, with the packages that the package-lock.json in dir pins. It implies [Long].
func NodeModules(t *testing.T, dir string) string {
	t.Helper()
	Long(t)
	Need(t, "node", "npm")
	lock, err := os.ReadFile(dir + "/package-lock.json")
	if err != nil {
		t.Fatal(err)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	cache = filepath.Join(cache, "jail-ci", fmt.Sprintf("npm-%.8x", sha256.Sum256(lock)))
	if out, err := exec.Command("bash", "-ec", `test -e "$1/done" && exit; mkdir -p "$1"; cp "$2"/package*.json "$1"; cd "$1"
		npm ci --ignore-scripts --omit=optional --no-audit --no-fund; touch done`, "bash", cache, dir).CombinedOutput(); err != nil {
		Skip(t, "npm could not install the packages of %s: %v\n%s", dir, err, out)
	}
	// The ordinary user cannot enter root's cache.
	home, err := os.MkdirTemp(top, "npm-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { removeTree(home) })
	if out, err := exec.Command("bash", "-ec", `cp -al "$1/node_modules" "$2" || cp -af "$1/node_modules" "$2"; chmod -R a+rX "$2"`, "bash", cache, home).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return home + "/node_modules"
}
