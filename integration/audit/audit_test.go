package audit

import (
	"strings"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestRunningThenLost(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		status := func(flags ...string) string {
			out := c.Ctl(append([]string{"log", "--json"}, flags...)...).Run().WantCode(0).Stdout
			if out == "" {
				return ""
			}
			return harness.Decode[struct{ Status string }](t, out).Status
		}
		run := c.Jail("sh", "-c", "echo up; sleep 600").Start()
		run.Await("up")
		if got, failed := status(), status("--failed"); got != "running" || failed != "" {
			t.Errorf("a run in progress is %q, and among the failed %q", got, failed)
		}
		run.Signal(syscall.SIGKILL)
		run.Wait()
		if got := status("--failed"); got != "lost" {
			t.Errorf("a killed run is %q", got)
		}
		c.WantNoProcesses()
		c.Jail("--audit", "off", "true").Run().WantCode(0) // sweeps the killed run's cgroup
	})
}

// While a program has the log in a share, a fresh file in its place would be open to it.
func TestLogInAShareIsNotRotatedAway(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		run := c.Jail("--rw", ".", "--audit", "log", "sh", "-c", "echo up; sleep 600").Start()
		run.Await("up")
		c.Source(scripts)
		c.Shell(`log=log; fill; $J --audit log true; ls | is log`)
		run.Signal(syscall.SIGTERM)
		run.Wait()
		c.Shell(`$J --audit log true; ls | is log log.1`)
	})
}

func TestEndOutlivesADeletedLog(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		run := c.Jail("--audit", "log", "sh", "-c", "echo up; sleep 600").Start()
		run.Await("up")
		c.Shell("rm log")
		run.Signal(syscall.SIGTERM)
		run.Wait()
		if out := c.Ctl("log", "--audit", "log").Run().Stdout; !strings.Contains(out, "signaled") || !strings.Contains(out, "sleep 600") {
			t.Errorf("the log has %q", out)
		}
	})
}
