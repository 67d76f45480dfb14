package integration

import (
	"fmt"
	"path"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jail/jail/integration/internal/harness"
)

// forever outlasts the harness's patience, so that a sleeper left behind is noticed.
const forever = "600"

func TestSignalsAreForwarded(t *testing.T) {
	signals := []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}
	if testing.Short() {
		signals = signals[:1]
	}
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		for _, sig := range signals {
			// With a cap the output passes through jail, so "ready" shows that jail too has finished starting.
			run := c.Jail("--max-output", "1M", "sh", "-c", fmt.Sprintf(`trap 'echo handled; exit 6' %d; sleep %s & echo ready; wait`, sig, forever)).Start()
			run.Await("ready")
			run.Signal(sig)
			run.Wait().Want(6, "ready\nhandled\n").WantQuiet()
		}
	})
}

func TestTerminatedRunStillGivesItsResult(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		run := c.Jail("--json", "sleep", forever).Start()
		c.Process("sleep")
		run.Signal(syscall.SIGTERM)
		if r := run.Wait().WantCode(143).Result(); r.Signal != "SIGTERM" {
			t.Errorf("want SIGTERM in %v", r)
		}
	})
}

func TestKillAtAnyMomentLeavesNoProcess(t *testing.T) {
	kills := 40
	if testing.Short() {
		kills = 6
	}
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		// Spread the kills over the time that a start takes on this machine, under its present load.
		began := time.Now()
		c.Jail("true").Run().WantCode(0)
		span := time.Since(began)
		for i := range kills {
			run := c.Jail("sleep", forever).Start()
			time.Sleep(span * time.Duration(i) / time.Duration(kills))
			run.Signal(syscall.SIGKILL)
			run.Wait().WantCode(137)
		}
		c.WantNoProcesses()
		c.Jail("true").Run().WantCode(0) // sweeps the cgroups
	})
}

// cgroupName returns the last part of the path of p's pids cgroup.
func cgroupName(p harness.Process) string {
	name := ""
	for line := range strings.Lines(p.Read("cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if fields[1] == "pids" || fields[1] == "" && name == "" {
			name = path.Base(fields[2])
		}
	}
	return name
}

func TestNextRunSweepsAfterAKill(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		bystander := c.Jail("tail", "-f", "/dev/null").Start()
		c.Process("tail")

		run := c.Jail("sh", "-c", "setsid sleep "+forever+" & wait").Start()
		name := cgroupName(c.Process("sleep"))
		if c.HasCgroup() && len(harness.Cgroups(t, name)) == 0 {
			t.Fatalf("cannot find the run's cgroup %q", name)
		}
		run.Signal(syscall.SIGKILL)
		run.Wait()
		harness.Eventually(t, "a later run to sweep "+name, func() bool {
			c.Jail("true").Run().WantCode(0)
			return !c.HasCgroup() || len(harness.Cgroups(t, name)) == 0
		})

		bystander.Signal(syscall.SIGTERM)
		bystander.Wait().WantCode(143) // a sweep spares a live run
	})
}

func TestNothingIsLeftOnTheHost(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Setenv("TMPDIR", c.Mkdir("tmp"))
		for _, args := range [][]string{
			{"sh", "-c", "sleep " + forever + " & echo x >f"},
			{"-t", "50ms", "sleep", forever},
			{"--max-output", "10", "yes"},
			{"no-such-program"},
		} {
			if left := harness.Cgroups(t, c.JSON(args...).ID); len(left) > 0 {
				t.Errorf("%q left %v", args, left)
			}
		}
		c.Shell(`find . -mindepth 1 | is ./tmp; count -F "$PWD" /proc/self/mountinfo | is 0`)
	})
}
