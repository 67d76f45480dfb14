package integration

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// Every load here is bounded, so that it is harmless if its limit fails.
const (
	// hog holds 256 MiB until it is killed: dd fills its buffer, then blocks on a fifo.
	hog = `mkfifo f; exec dd if=/dev/zero bs=256M count=1 status=none 1<>f`
	// spin keeps a CPU busy for at most 30 s.
	spin = `timeout 30 sh -c 'while :; do :; done'`
)

func wantEnd(t *testing.T, r harness.Result, status string, code int) {
	t.Helper()
	if r.Status != status || r.ExitCode != code {
		t.Errorf("want status %s and exit_code %d in %v", status, code, r)
	}
}

func wantHit(t *testing.T, r harness.Result, limits ...string) {
	t.Helper()
	if !slices.Equal(r.LimitsHit, limits) {
		t.Errorf("want limits_hit %q in %v", limits, r)
	}
}

func TestWallTime(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		r := c.JSON("--timeout", "0.2", "sh", "-c", "trap '' TERM; sleep "+forever)
		wantEnd(t, r, "timeout", 124)
		if r.WallMS < 200 {
			t.Errorf("ended early: %v", r)
		}
	})
}

func TestCPUTime(t *testing.T) {
	harness.Need(t, "perl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		// Each process rests after 100 ms, so only their sum can reach the limit.
		r := c.JSON("--cpu-time", "300ms", "perl", "-e", `fork or last for 1..5; 1 while (times)[0] + (times)[1] < 0.1; sleep `+forever)
		wantEnd(t, r, "cpu_time", 124)
		if r.CPUMS < 290 {
			t.Errorf("ended early: %v", r)
		}
	})
}

func TestCPUTimeCountsWorkAndNotWaiting(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		wantEnd(t, c.JSON("--cpu-time", "300ms", "sleep", "0.6"), "exited", 0)
		shortLived := `timeout 30 sh -c 'while :; do /bin/true; done'`
		wantEnd(t, c.JSON("--cpu-time", "200ms", "sh", "-c", shortLived), "cpu_time", 124)
	})
}

func TestCPUs(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		// Load on the machine can only lower the share, so an upper bound is safe.
		cpus, most := "1", 1.2
		if c.HasCgroup() {
			cpus, most = "0.1", 0.25
		}
		r := c.JSON("--cpus", cpus, "-t", "600ms", "sh", "-c", spin+" & "+spin)
		if r.Status != "timeout" || r.CPUMS > most*r.WallMS {
			t.Errorf("want at most %s CPUs' worth in %v", cpus, r)
		}
		if !c.HasCgroup() {
			c.Jail("--cpus", "1", "nproc").Run().Want(0, "1\n")
		}
	})
}

func TestMemory(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		r := c.JSON("-m", "24M", "sh", "-c", hog)
		wantEnd(t, r, "memory", 137)
		wantHit(t, r, "memory")
		if r.Signal != "SIGKILL" || r.PeakMemory < 20<<20 {
			t.Errorf("want SIGKILL and a peak near the limit in %v", r)
		}

		// The same status for other reasons.
		r = c.JSON("-m", "24M", "sh", "-c", "kill -KILL $$")
		wantEnd(t, r, "signaled", 137)
		wantHit(t, r)
		wantEnd(t, c.JSON("-m", "24M", "sh", "-c", "exit 137"), "exited", 137)
	})
}

func TestMemoryIsSummedOverProcesses(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		// Each dd fits, and blocks on the fifo until it is killed.
		const four = `mkfifo f; for i in 1 2 3 4; do dd if=/dev/zero bs=20M count=1 status=none 1<>f & done; wait -n`
		wantHit(t, c.JSON("-m", "48M", "bash", "-c", four), "memory")
	})
}

func TestKillInAPipelineIsReported(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		r := c.JSON("-m", "24M", "sh", "-c", "("+hog+") | cat; echo went on")
		wantHit(t, r, "memory")
		if c.HasCgroup() { // a watcher may end the whole run instead
			wantEnd(t, r, "exited", 0)
		}
	})
}

func TestPageCacheIsNotOutOfMemory(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Shell(`mkdir d; truncate -s 96M d/holes`)
		r := c.JSON("-m", "32M", "--ro", "d:/d", "sh", "-c", "cat /d/holes >/dev/null; kill -KILL $$")
		wantEnd(t, r, "signaled", 137)
	})
}

func TestProcessLimit(t *testing.T) {
	harness.Need(t, "perl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		const forks = `for (1..40) { my $pid = fork // last; if (!$pid) { sleep 60; exit } $n++ } print $n`
		r := c.JSON("--pids", "12", "perl", "-e", forks)
		wantEnd(t, r, "exited", 0)
		n := harness.Decode[int](t, r.Stdout)
		if n >= 12 || n < 6 || c.HasCgroup() && n != 11 {
			t.Errorf("%d children started under a limit of 12: %v", n, r)
		}
		if c.HasCgroup() { // an rlimit keeps no record of being met
			wantHit(t, r, "pids")
		}
		if !testing.Short() {
			c.Jail("--pids", "0", "perl", "-e", forks).Run().Want(0, "40")
			c.Jail("--pids", "1", "echo", "alone").Run().Want(0, "alone\n")
		}
	})
}

func TestDisk(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		const fill = `for d in /sandbox /tmp /dev/shm "$HOME"; do head -c 3M /dev/zero >"$d/f" && echo "$d"; done; true`
		r := c.JSON("--disk", "4M", "sh", "-c", fill)
		if r.Stdout != "/sandbox\n" || !strings.Contains(r.Stderr, "No space left") {
			t.Errorf("want one budget for all four folders in %v", r)
		}
		wantEnd(t, r, "exited", 0)
		wantHit(t, r, "disk")
		if !testing.Short() {
			c.Jail("--disk", "0", "sh", "-c", fill).Run().Want(0, "/sandbox\n/tmp\n/dev/shm\n/home/sandbox\n")
		}
	})
}

func TestOutputCap(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		r := c.JSON("--max-output", "2K", "head", "-c", "20M", "/dev/zero")
		wantEnd(t, r, "output", 137)
		if len(r.Stdout) != 2048 || !r.Truncated {
			t.Errorf("want 2048 bytes, truncated, in %v", r)
		}
		if testing.Short() {
			return
		}

		r = c.JSON("--max-output", "4", "sh", "-c", "printf 1234; printf 5678 >&2")
		if r.Status != "exited" || r.Truncated || r.Stdout+r.Stderr != "12345678" {
			t.Errorf("each stream may fill the cap exactly: %v", r)
		}
		r = c.JSON("--max-output", "4", "sh", "-c", "printf 12345 >&2")
		if r.Status != "output" || !r.Truncated || r.Stderr != "1234" {
			t.Errorf("one byte more on stderr passes the cap: %v", r)
		}
		if r = c.JSON("sh", "-c", "yes | head -c 2M"); r.Status != "output" || len(r.Stdout) != 1<<20 {
			t.Errorf("--json keeps 1 MiB by default, not %d: %v", len(r.Stdout), r)
		}
		if r = c.JSON("--max-output", "0", "sh", "-c", "yes | head -c 2M"); r.Truncated || len(r.Stdout) != 2<<20 {
			t.Errorf("0 lifts the cap, yet %d bytes came", len(r.Stdout))
		}
		c.Jail("--max-output", "6", "seq", "1000").Run().Want(137, "1\n2\n3\n")
	})
}

func TestLimitThatEndsARunNamesItsFlag(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		for _, tc := range []struct {
			flag, value, script string
			code                int
		}{
			{"--timeout", "50ms", "sleep " + forever, 124},
			{"--cpu-time", "50ms", spin, 124},
			{"--memory", "16M", hog, 137},
			{"--max-output", "1K", "seq 10000", 137},
		} {
			out := c.Jail(tc.flag, tc.value, "sh", "-c", tc.script).Run().WantCode(tc.code).WantStderr(tc.flag)
			if said := out.Messages(); !strings.HasPrefix(said, "jail: ") || strings.Count(said, "\n") != 1 {
				t.Errorf("want one jail: line\n%v", out)
			}
		}
	})
}

func TestDefaultLimits(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		want := map[string]float64{"memory_bytes": 2 << 30, "cpus": 2, "pids": 512, "disk_bytes": 1 << 30, "timeout_ms": 600_000}
		got := c.JSON("true").Limits
		maps.DeleteFunc(got, func(name string, _ float64) bool { return want[name] == 0 })
		if !maps.Equal(got, want) {
			t.Errorf("limits are %v, want %v", got, want)
		}
	})
}

func TestLimitSpellings(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.Self(t)
	for _, tc := range []struct {
		flag, field string
		values      map[string]float64
	}{
		{"--memory", "memory_bytes", map[string]float64{"512M": 512 << 20, "512MiB": 512 << 20, "256 mb": 256 << 20, "1.5g": 3 << 29, "65536k": 64 << 20, "0": 0}},
		{"--disk", "disk_bytes", map[string]float64{"2GB": 2 << 30, "0": 0}},
		{"--timeout", "timeout_ms", map[string]float64{"50000ms": 50_000, "1m30s": 90_000, "60.5": 60_500, "0": 0}},
		{"--cpus", "cpus", map[string]float64{"1.5": 1.5, "0": 0}},
	} {
		for text, want := range tc.values {
			if r := c.JSON(tc.flag, text, "true"); r.ExitCode != 0 || r.Limits[tc.field] != want {
				t.Errorf("%s %q: want %s = %v in %v", tc.flag, text, tc.field, want, r)
			}
		}
	}
}

func TestBadLimitsAreRefused(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	for flag, values := range map[string][]string{
		"--memory":     {"512", "plenty", "-1M", "", "1e30G", "99999999999T", "NaNM", "1.2.3G"},
		"--disk":       {"100", "5X"},
		"--cpus":       {"-1", "two", "NaN", "Inf"},
		"--pids":       {"1e99", "-5", "1.5", "99999999999999999999"},
		"--timeout":    {"later", "-1s", "1e30", "NaN"},
		"--cpu-time":   {"1 fortnight"},
		"--max-output": {"-1"},
	} {
		if testing.Short() {
			values = values[:1]
		}
		for _, value := range values {
			c.Jail(flag, value, "echo", "ran").Run().WantRefusal(flag, value)
		}
	}
}
