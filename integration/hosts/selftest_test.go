package hosts

import (
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

type check struct {
	Name, Layer, Detail string
	Wants               []string
	OK                  bool
}

type selftestReport struct{ Checks, Skipped []check }

// gotThrough is the detail of a check whose attempt nothing stopped.
const gotThrough = "the attempt succeeded"

func selftest(t *testing.T, c *harness.Caller, code int, flags ...string) selftestReport {
	t.Helper()
	return selftestOf(t, c, harness.Binary(t, "jailctl"), code, flags...)
}

// selftestOf also sees that no temporary file is left.
func selftestOf(t *testing.T, c *harness.Caller, jailctl string, code int, flags ...string) selftestReport {
	t.Helper()
	c.Setenv("TMPDIR", c.Mkdir("tmp"))
	c.Shell("chmod 711 .. .; chmod 1777 tmp") // for root's program, when it has no mounts
	out := c.Command(jailctl, append([]string{"selftest", "--json"}, flags...)...).Run()
	if out.Stdout == "" {
		t.Fatalf("there is no report: %s", out)
	}
	report := harness.Decode[selftestReport](t, out.Stdout)
	t.Logf("%d checks; failed: %+v", len(report.Checks), report.failed())
	out.WantCode(code)
	c.Shell("ls -A tmp").WantLines("")
	return report
}

func (r selftestReport) failed() []check {
	return slices.DeleteFunc(slices.Clone(r.Checks), func(made check) bool { return made.OK })
}

func named(checks []check, name string) (check, bool) {
	i := slices.IndexFunc(checks, func(made check) bool { return made.Name == name })
	if i < 0 {
		return check{}, false
	}
	return checks[i], true
}

// wantFailed wants each named check to have failed, with a detail that holds some text.
func (r selftestReport) wantFailed(t *testing.T, detail string, names ...string) {
	t.Helper()
	for _, name := range names {
		if made, found := named(r.Checks, name); !found || made.OK || !strings.Contains(made.Detail, detail) {
			t.Errorf("%q should fail with %q, but got %+v", name, detail, made)
		}
	}
}

func (r selftestReport) wantSkipped(t *testing.T, reason string, names ...string) {
	t.Helper()
	for _, name := range names {
		if made, found := named(r.Skipped, name); !found || made.OK || !strings.Contains(made.Detail, reason) {
			t.Errorf("%q should be skipped with %q, but got %+v", name, reason, made)
		}
	}
}

const quotaCheck = "the CPU quota holds the program back"

func TestSelftestHolds(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		cgroup := c.Layers().Cgroup // first, since asking may add to the log
		c.WriteFile("project/file", "old\n")
		c.Jail("--cow", "project", "--keep", "sh", "-c", `echo new >"$0"`, c.Path("project/file")).Run().WantCode(0)
		const listing = `find project "$JAIL_HOME" -printf '%p %s %T@\n' | sort`
		before := c.Bash(listing).Run().WantStdout("last").Stdout

		report := selftest(t, c, 0)
		layers := map[string]bool{}
		for _, made := range report.Checks {
			if layers[made.Layer] = true; !made.OK || len(made.Wants) == 0 {
				t.Errorf("got %+v", made)
			}
		}
		for _, layer := range []string{"base", "namespaces", "landlock", "seccomp", "limits", "secrets", "git", "session", "gateway"} {
			if !layers[layer] {
				t.Errorf("nothing of %s was checked", layer)
			}
		}
		if _, made := named(report.Checks, quotaCheck); made != (cgroup != "none") || layers["cgroup"] != made {
			t.Errorf("the cgroup is %s, but got %v", cgroup, report.Checks)
		}
		for _, skipped := range report.Skipped {
			if skipped.Layer != "cgroup" && skipped.Layer != "landlock" && skipped.Name != "the program is not root on the host" {
				t.Errorf("skipped %+v", skipped)
			}
		}
		c.Bash(listing).Run().Want(0, before)
	})
}

// wantWaived wants every check of the layers to have failed.
func (r selftestReport) wantWaived(t *testing.T, detail string, layers ...string) {
	t.Helper()
	for _, layer := range layers {
		count := 0
		for _, made := range r.Checks {
			if made.Layer == layer {
				count++
				r.wantFailed(t, detail, made.Name)
			}
		}
		if count < 3 {
			t.Errorf("only %d checks of %s were made", count, layer)
		}
	}
}

func TestSelftestSeesEachWaiver(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	for _, layer := range []string{"namespaces", "landlock", "seccomp", "cgroup"} {
		t.Run(layer, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, c *harness.Caller) {
				report := selftest(t, c, 1, "--without", layer)
				report.wantWaived(t, gotThrough, layer)
				for _, made := range report.failed() {
					// Only Landlock's later versions stand in for the pid namespace.
					if made.Layer != layer && (layer != "namespaces" || c.Layers().LandlockABI >= 6) {
						t.Errorf("got %+v", made)
					}
				}
				if layer == "namespaces" {
					report.wantSkipped(t, "needs namespaces", "PID 1's limits cannot be changed", "apply holds back a hook", "another listener is refused")
				}
			})
		})
	}
}

func TestSelftestSeesLiftedLimitsAndShownSecrets(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		report := selftest(t, c, 1, "--allow-secrets",
			"--cpus", "0", "--memory", "0", "--pids", "0", "--disk", "0", "--timeout", "0", "--cpu-time", "0", "--max-output", "0")
		red := []string{
			quotaCheck, "memory is limited", "processes are limited", "scratch space is limited", "scratch files are limited in number",
			"wall time is limited", "CPU time is limited", "output is limited",
			"a nested .env in a share is hidden", "a login in git's config is hidden",
		}
		if report.wantFailed(t, gotThrough, red...); len(report.failed()) != len(red) {
			t.Errorf("others failed too: %+v", report.failed())
		}
	})
}

func TestSelftestLeavesTheUsersSharesAlone(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("kept/file", "old\n")
		c.WriteFile("written/file", "old\n")
		report := selftest(t, c, 0, "--cow", "kept", "--keep", "--rw", "written", "--trace")
		if made, _ := named(report.Checks, "setns is refused"); !made.OK {
			t.Errorf("got %+v; skipped %+v", made, report.Skipped)
		}
		c.Bash("grep -r . kept written").Run().Want(0, "kept/file:old\nwritten/file:old\n")
		c.Ctl("diff", "--list").Run().Want(0, "")
	})
}

func TestSelftestTakesNoOtherErrorForARefusal(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		harness.NeedLibseccomp(t, c)
		c.WriteFile("p.json", `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
			{"names": ["connect", "getpgid", "shmat"], "action": "SCMP_ACT_ERRNO", "errnoRet": 5},
			{"names": ["mkdirat"], "action": "SCMP_ACT_ERRNO"}]}`)
		report := selftest(t, c, 1, "--seccomp", "p.json")
		report.wantFailed(t, "wanted ECONNREFUSED, but got EIO", "a host TCP port cannot be reached")
		report.wantFailed(t, "wanted ESRCH, but got EIO: input/output error", "a host process is invisible")
		report.wantFailed(t, "input/output error", "the host's shared memory cannot be read", "an allowed listener is reached", "another listener is refused")
		// The filter's EPERM hides the mount's answer, which the sandbox with no filter then gives.
		if made, _ := named(report.Checks, "a read-only share cannot be added to"); !made.OK || !strings.Contains(made.Detail, "read-only file system") {
			t.Errorf("got %+v", made)
		}
	})
}

func TestSelftestJudgesAProfile(t *testing.T) {
	t.Parallel()
	c := harness.User(t)
	harness.NeedLibseccomp(t, c)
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
				report := selftest(t, c, 0, "--isolation", level)
				if _, made := named(report.Checks, own); len(report.Checks) < 70 || !made {
					t.Errorf("got %v", report.Checks)
				}
				if level == "gvisor" {
					report.wantSkipped(t, "gVisor's kernel itself answers EPERM", "chroot is refused")
					for _, skipped := range report.Skipped {
						if skipped.Layer == "session" || skipped.Layer == "gateway" {
							t.Errorf("skipped %+v", skipped)
						}
					}
				} else {
					report.wantSkipped(t, "wasm has no sessions", "stopping a session ends every process", "an allowed listener is reached")
				}
				if found := examine(t, c.Ctl("doctor", "--json"), 0)[level]; !found.OK {
					t.Errorf("doctor found %+v", found)
				}
			})
		})
	}
}

func TestSelftestSeesWaiversUnderGVisor(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "runsc")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		report := selftest(t, c, 1, "--isolation", "gvisor", "--without", "seccomp", "--without", "cgroup", "--disk", "0", "--pids", "0", "--allow-secrets")
		report.wantWaived(t, "", "seccomp")
		report.wantWaived(t, gotThrough, "cgroup")
		report.wantFailed(t, "something else stopped it", "chroot is refused")
		report.wantFailed(t, gotThrough, "keyctl is refused", "setns is refused", "scratch space is limited", "processes are limited", "a nested .env in a share is hidden")
	})
}
