// Package packages tests the mirror with real, pinned clients. Every registry is
// the test's own, on loopback, and a proxy fails a test that asks for anything else.
package packages

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// nodeClients returns a folder whose node_modules has those of testdata/package.json.
func nodeClients(t *testing.T) string { return harness.InstallNPM(t, "testdata", "--no-bin-links") }

// pythonClients returns a folder whose bin has uv, and a python with Poetry.
func pythonClients(t *testing.T) string {
	harness.Need(t, "/usr/bin/python3")
	return harness.Install(t, "micromamba", "", `micromamba create -qy -p "$1" --override-channels -c conda-forge uv=0.12.21 poetry=2.5.1`)
}

// stayLocal fails the test if a client or the gateway asks for a host other than loopback.
func stayLocal(t *testing.T, c *harness.Caller) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("something asked for %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(proxy.Close)
	for _, variable := range []string{
		"http_proxy=" + proxy.URL, "https_proxy=" + proxy.URL, "no_proxy=127.0.0.1", "YARN_HTTPS_PROXY=" + proxy.URL,
		"PIP_CONFIG_FILE=/dev/null", "NPM_CONFIG_GLOBALCONFIG=/dev/null", "UV_PYTHON_DOWNLOADS=never", "YARN_ENABLE_TELEMETRY=0",
		"npm_config_audit=false", "npm_config_update_notifier=false", "pnpm_config_update_notifier=false",
	} {
		name, value, _ := strings.Cut(variable, "=")
		c.Setenv(name, value)
	}
}

// inside runs a script in a sandbox, in a project's folder, and wants it to print want with nothing refused.
func inside(t *testing.T, c *harness.Caller, project, script, want string, flags ...string) {
	t.Helper()
	r := run(c, project, script, flags...)
	if r.ExitCode != 0 || r.Stdout != want || len(refused(r)) > 0 {
		t.Fatalf("want %q and no denial from %s, got %v", want, script, r)
	}
}

func run(c *harness.Caller, project, script string, flags ...string) harness.Result {
	return c.JSON(slices.Concat(flags, []string{"-t", "0", "--rw", c.Mkdir(project) + ":/p", "-C", "/p", "sh", "-ec", script})...)
}

// outside runs a script with no sandbox, in a project's folder and with caches of that project's own.
func outside(c *harness.Caller, project, script, want string) {
	c.Command("sh", "-ec", `cd "$1"; export HOME="$2"; `+script, "sh", c.Path(project), c.Mkdir(project+".home")).Run().Want(0, want)
}

// refused returns the packages and hosts that a run was denied.
func refused(r harness.Result) (what []string) {
	for _, denial := range r.Denials {
		if denial.Kind == "package" || denial.Kind == "network" {
			what = append(what, denial.What)
		}
	}
	slices.Sort(what)
	return what
}

func wantRefused(t *testing.T, r harness.Result, stdout string, what ...string) {
	t.Helper()
	if r.Stdout != stdout || !slices.Equal(refused(r), what) {
		t.Errorf("want %q and denials of %q, got %v", stdout, what, r)
	}
}

// copyFiles copies files from one project to another.
func copyFiles(c *harness.Caller, from, to string, names ...string) {
	for _, name := range names {
		c.WriteFile(to+"/"+name, c.ReadFile(from+"/"+name))
	}
}
