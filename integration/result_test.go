package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestResultFields(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		out := c.Jail("--json", "sh", "-c", "cat; echo 'é <&>' >&2; exit 3").Input("in\n").Run().WantQuiet()
		r := out.Result()
		wantEnd(t, r, "exited", 3)
		for _, field := range strings.Fields("schema id status exit_code wall_ms cpu_ms peak_memory_bytes limits enforcement layers stdout stderr truncated") {
			if r.Fields[field] == nil {
				t.Errorf("no %s in %v", field, r)
			}
		}
		for _, list := range []string{"limits_hit", "denials"} {
			if items, ok := r.Fields[list].([]any); !ok || len(items) > 0 {
				t.Errorf("want %s to be [], which a client can loop over, in %v", list, r)
			}
		}
		namespaces := slices.Sorted(slices.Values(r.Layers.Namespaces))
		for what, ok := range map[string]bool{
			"one line":            strings.Count(out.Stdout, "\n") == 1,
			"schema 1":            r.Schema == 1,
			"an id":               r.ID != "",
			"both streams":        r.Stdout == "in\n" && r.Stderr == "é <&>\n" && !r.Truncated,
			"no base64 for text":  r.StdoutBase64 == nil && r.StderrBase64 == nil,
			"no signal, no error": r.Signal == "" && r.Error == "",
			"figures":             r.WallMS > 0 && r.CPUMS >= 0 && r.PeakMemory > 0,
			"native isolation":    r.Layers.Isolation == "native",
			"seven namespaces":    strings.Join(namespaces, " ") == "cgroup ipc mount net pid user uts",
			"a Landlock ABI":      r.Layers.LandlockABI > 0,
			"the default filter":  r.Layers.Seccomp == "default",
			"a cgroup version":    slices.Contains([]string{"v1", "v2", "none"}, r.Layers.Cgroup),
		} {
			if !ok {
				t.Errorf("want %s in %v", what, r)
			}
		}
	})
}

func TestResultMeasuresTheProgram(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		// On a busy machine the program may be asleep before jail gets to read the clock.
		var idle harness.Result
		harness.Eventually(t, "a wall time that covers a sleep of 300 ms", func() bool {
			idle = c.JSON("sleep", "0.3")
			return idle.WallMS >= 300
		})
		if idle.CPUMS > idle.WallMS/2 || idle.PeakMemory > 32<<20 {
			t.Errorf("wrong figures for a sleep of 300 ms: %v", idle)
		}
		busy := c.JSON("dd", "if=/dev/urandom", "of=/dev/null", "bs=48M", "count=1", "iflag=fullblock")
		if busy.CPUMS < 5 || busy.PeakMemory < 48<<20 || busy.PeakMemory > 96<<20 {
			t.Errorf("wrong figures for filling 48 MiB: %v", busy)
		}
		if idle.ID == busy.ID {
			t.Errorf("two runs have the id %s", idle.ID)
		}
	})
}

func TestResultKeepsBinaryOutput(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		r := c.JSON("sh", "-c", `printf 'a\377\0b'; printf '\303' >&2`)
		if string(r.StdoutBase64) != "a\xff\x00b" || string(r.StderrBase64) != "\xc3" || !strings.HasPrefix(r.Stdout, "a") {
			t.Errorf("bytes were lost in %v", r)
		}
	})
}

func TestResultOfAFailure(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		for _, tc := range []struct {
			args, says string
			code       int
		}{
			{"no-such-program", "no-such-program", 127},
			{"/etc/passwd", "/etc/passwd", 126},
			{"--ro missing true", "missing", 125},
			{"--memory plenty true", "plenty", 125},
			{"--no-such-flag true", "--no-such-flag", 125},
		} {
			r := c.JSON(strings.Fields(tc.args)...)
			wantEnd(t, r, "error", tc.code)
			if r.Schema != 1 || !strings.Contains(r.Error, tc.says) {
				t.Errorf("want an error about %s in %v", tc.says, r)
			}
		}
	})
}
