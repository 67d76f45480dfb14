package harness

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/jail/jail/integration/internal/stage"
)

// Install runs a script, which fills its folder $1, unless an earlier run has
// for the same pins. It returns a copy of the folder that every user can read, and implies [Long].
func Install(t *testing.T, installer, pins, script string) string {
	Long(t)
	cache := installOnce(t, installer, "the clients", pins, script)
	public, err := stage.TempDir("jail-clients-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(public) })
	publish(t, cache, public)
	return public
}

// installOnce returns the cached folder that script fills. It may be closed to other users.
func installOnce(t *testing.T, installer, what, pins, script string, env ...string) string {
	if _, err := exec.LookPath(installer); err != nil {
		Skip(t, "%s, which gets %s, is not installed", installer, what)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	cache = filepath.Join(cache, "jail-ci", fmt.Sprintf("%s-clients-%.8x", installer, sha256.Sum256([]byte(pins+script))))
	install := exec.Command("bash", "-ec", `mkdir -p "${1%/*}"; exec 9>"$1.lock"; flock 9; test -e "$1/done" && exit
		rm -rf "$1"; `+script+`; chmod -R a+rX "$1"; touch "$1/done"`, "bash", cache)
	install.Env = append(os.Environ(), env...)
	if out, err := install.CombinedOutput(); err != nil {
		Skip(t, "%s could not get %s: %v\n%s", installer, what, err, out)
	}
	return cache
}

func publish(t *testing.T, cache, public string) {
	if out, err := exec.Command("bash", "-c", `cp -al "$1/." "$2" 2>/dev/null || cp -af "$1/." "$2"`, "bash", cache, public).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

// InstallNPM is [Install] for the packages that the package-lock.json in dir pins, with more flags for npm ci.
func InstallNPM(t *testing.T, dir, flags string) string {
	Long(t)
	Need(t, "node", "npm")
	lock, err := os.ReadFile(dir + "/package-lock.json")
	if err != nil {
		t.Fatal(err)
	}
	return Install(t, "npm", string(lock), `mkdir "$1"; cp `+dir+`/package*.json "$1"; cd "$1"; npm ci --ignore-scripts --no-audit --no-fund `+flags)
}
