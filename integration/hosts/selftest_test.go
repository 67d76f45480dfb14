package hosts

import (
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

type check struct {
	Name, Layer, Detail string
	OK                  bool
}

func selftest(t *testing.T, c *harness.Caller, code int, flags ...string) (checks []check) {
	t.Helper()
	c.Setenv("TMPDIR", c.Mkdir("tmp"))
	c.Bash("chmod 711 .. . && chmod 1777 tmp").Run().WantCode(0) // for root's program, when it has no mounts
	out := c.Ctl(append([]string{"selftest", "--json"}, flags...)...).Run().WantCode(code)
	report := harness.Decode[struct{ Checks, Skipped []check }](t, out.Stdout)
	t.Logf("%d checks; skipped: %v", len(report.Checks), report.Skipped)
	c.Script("ls -A tmp", "")
	return report.Checks
}

func TestSelftestHolds(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		checks := selftest(t, c, 0)
		if len(checks) < 60 || slices.ContainsFunc(checks, func(made check) bool { return !made.OK }) {
			t.Errorf("got %v", checks)
		}
		if slices.ContainsFunc(checks, func(made check) bool { return made.Layer == "cgroup" }) != c.HasCgroup() {
			t.Errorf("the cgroup is %s, but got %v", c.Layers().Cgroup, checks)
		}
	})
}

func TestSelftestSeesEachWaiver(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	for _, layer := range []string{"namespaces", "landlock", "seccomp", "cgroup"} {
		t.Run(layer, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, c *harness.Caller) {
				red := 0
				for _, made := range selftest(t, c, 1, "--without", layer) {
					// Only Landlock's later versions stand in for the pid namespace.
					if made.OK == (made.Layer == layer) && (layer != "namespaces" || c.Layers().LandlockABI >= 6) {
						t.Errorf("got %+v", made)
					}
					if !made.OK {
						red++
					}
				}
				if red < 3 {
					t.Errorf("only %d checks failed", red)
				}
			})
		})
	}
}

func TestSelftestJudgesAProfile(t *testing.T) {
	t.Parallel()
	c := harness.User(t)
	needCompiler(t, c)
	c.WriteFile("p.json", `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["chroot"], "action": "SCMP_ACT_KILL_PROCESS"}]}`)
	out := c.Ctl("selftest", "--seccomp", "p.json", "--disk", "0").Run().WantCode(1)
	table := strings.Join(strings.Fields(out.Stdout), " ")
	for _, row := range []string{"ok seccomp chroot is", "FAIL seccomp mount is", "FAIL seccomp bpf is", "FAIL namespaces scratch space", "ok limits memory"} {
		if !strings.Contains(table, row) {
			t.Errorf("no row %q in\n%s", row, out.Stdout)
		}
	}
	c.Ctl("selftest", "ls").Run().WantCode(125).WantStderr("only flags")
	c.Ctl("selftest", "--seccomp", "missing.json").Run().Want(125, "").WantStderr("missing.json")
}

func TestSelftestAndDoctorCoverTheLevels(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	for level, own := range map[string]string{"gvisor": "the kernel is not the host's", "wasm": "a module cannot read a host file"} {
		t.Run(level, func(t *testing.T) {
			if level == "gvisor" {
				harness.Need(t, "runsc")
			}
			harness.Each(t, func(t *testing.T, c *harness.Caller) {
				checks := selftest(t, c, 0, "--isolation", level)
				if len(checks) < 40 || !slices.ContainsFunc(checks, func(made check) bool { return made.Name == own }) {
					t.Errorf("got %v", checks)
				}
				if found := examine(t, c.Ctl("doctor", "--json"), 0)[level]; !found.OK {
					t.Errorf("doctor found %+v", found)
				}
			})
		})
	}
}
