// Package stress runs jail many times, kills it, floods it and makes its
// system calls fail, and then looks for anything left behind.
//
// JAIL_STRESS_SCALE multiplies every count. make stress sets it to 1; the default is tiny.
package stress

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jail/jail/integration/internal/fault"
	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/nsjail"
)

func TestMain(m *testing.M) {
	fault.Init()
	harness.Main(m)
}

// scaled returns its share of a count, and at least 1.
func scaled(t *testing.T, whole int) int {
	t.Helper()
	scale := 0.005
	if text := os.Getenv("JAIL_STRESS_SCALE"); text != "" {
		var err error
		if scale, err = strconv.ParseFloat(text, 64); err != nil || !(scale > 0 && scale <= 100) {
			t.Fatalf("JAIL_STRESS_SCALE is %q, but must be above 0 and at most 100", text)
		}
	}
	return max(1, int(float64(whole)*scale))
}

// repeat calls try count times, so many at once, and stops at the first failure.
func repeat(t *testing.T, count, atOnce int, try func(i int)) {
	t.Helper()
	began := time.Now()
	var next atomic.Int64
	var workers sync.WaitGroup
	for range atOnce {
		workers.Go(func() {
			for i := int(next.Add(1)); i <= count && !t.Failed(); i = int(next.Add(1)) {
				try(i)
			}
		})
	}
	workers.Wait()
	t.Logf("%d times, %d at once, in %v", count, atOnce, time.Since(began).Round(time.Millisecond))
}

// each runs body for one caller at a time, and then checks that it left nothing.
func each(t *testing.T, body func(t *testing.T, c *harness.Caller)) {
	harness.Long(t)
	callers := map[string]func(*testing.T) *harness.Caller{"user": harness.User}
	if os.Getuid() == 0 {
		callers["root"] = harness.Root
	}
	for name, caller := range callers {
		t.Run(name, func(t *testing.T) {
			c := caller(t)
			c.Setenv("TMPDIR", c.Mkdir("tmp"))
			body(t, c)
			c.WantNoProcesses()
			wantNoCgroups(t, c)
			c.Shell(`find tmp "$HOME" -mindepth 1 -newer tmp ! -type d ! -name '*.jsonl*' ! -name '*.lock'; ls -A tmp`).WantLines("")
			for line := range strings.Lines(c.ReadFile("/proc/self/mountinfo")) {
				if strings.Contains(line, filepath.Dir(c.Dir)) || strings.Contains(line, " - tmpfs scratch ") || strings.Contains(line, " - overlay root ") && !harness.Emulated() {
					t.Errorf("a mount is left: %s", line)
				}
			}
		})
	}
}

// wantNoCgroups waits for every idle group to go. Other tests' runs come and go
// meanwhile, and what a killed supervisor left is for the next run to sweep.
func wantNoCgroups(t *testing.T, c *harness.Caller) {
	t.Helper()
	if !c.HasCgroup() {
		return
	}
	own := c.ReadFile("/proc/self/cgroup")
	left := slices.DeleteFunc(harness.Cgroups(t, "jail-run-"), func(group string) bool {
		parent := filepath.Dir(group)
		return !slices.Contains(strings.Fields(readIfThere(parent+"/cgroup.procs")), strconv.Itoa(os.Getpid())) &&
			!strings.Contains(own, filepath.Base(parent)+"/jail-callers\n")
	})
	harness.Eventually(t, fmt.Sprint("the removal of ", len(left), " cgroups such as ", left[:min(len(left), 3)]), func() bool {
		if left = slices.DeleteFunc(left, goneOrBusy); len(left) > 0 {
			c.Jail("true").Run().WantCode(0)
		}
		return len(left) == 0
	})
}

func readIfThere(name string) string {
	text, _ := os.ReadFile(name)
	return string(text)
}

func goneOrBusy(group string) (is bool) {
	_ = filepath.WalkDir(group, func(path string, entry fs.DirEntry, err error) error {
		is = is || err != nil || entry.IsDir() && readIfThere(path+"/cgroup.procs") != ""
		return nil
	})
	return is
}

// The two callers share the counts of runs and of kills.
func perCaller(t *testing.T, whole int) int {
	if os.Getuid() == 0 {
		return scaled(t, whole/2)
	}
	return scaled(t, whole)
}

func TestManyRunsKeepTheirOutputApart(t *testing.T) {
	each(t, func(t *testing.T, c *harness.Caller) {
		warning := c.Jail("true").Run().WantCode(0).WantQuiet().Stderr // for a caller with no cgroup
		repeat(t, perCaller(t, 10_000), 32, func(i int) {
			var stdout, stderr strings.Builder
			word := fmt.Sprint("run-", i)
			cmd := c.Jail("-t", "60s", "sh", "-c", `read -r in; echo "$in" >>/tmp/f; read -r in </tmp/f; echo "$in out"; echo "$0 err" >&2; exit $1`, word, strconv.Itoa(i%100))
			cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(word+"\n"), &stdout, &stderr
			err := cmd.Cmd.Run()
			if cmd.ProcessState.ExitCode() != i%100 || stdout.String() != word+" out\n" || stderr.String() != warning+word+" err\n" {
				t.Errorf("%s: %v, stdout %q, stderr %q", word, err, &stdout, &stderr)
			}
		})
	})
}

func TestKillingTheSupervisorEndsEverything(t *testing.T) {
	each(t, func(t *testing.T, c *harness.Caller) {
		began := time.Now()
		c.Jail("true").Run().WantCode(0)
		// From before the first step to well into the program.
		window := min(4*time.Since(began), time.Second)
		var running atomic.Int64
		repeat(t, perCaller(t, 1000), 4, func(int) {
			var stdout strings.Builder
			// The sleeps outlast the wait for leftovers, and no more.
			cmd := c.Jail("sh", "-c", "setsid sleep 300 & echo running; sleep 300")
			cmd.Stdout = &stdout
			if err := cmd.Cmd.Start(); err != nil {
				t.Error(err)
				return
			}
			time.Sleep(rand.N(window >> rand.N(5))) // most of the steps are early
			_ = cmd.Process.Kill()
			if err := cmd.Wait(); cmd.ProcessState.Exited() {
				t.Errorf("jail ended by itself: %v", err)
			}
			running.Add(int64(strings.Count(stdout.String(), "running")))
		})
		t.Logf("%d kills came after the program had started", running.Load())
	})
}

// Each flood is a few times its limit, and so is harmless if the limit fails.
func TestFloodsStayInsideTheirLimits(t *testing.T) {
	floods := []struct{ limit, flag, value, script string }{
		{"pids", "--pids", "24", `i=0; while [ $((i += 1)) -le 100 ]; do sleep 20 & done`},
		{"memory", "--memory", "24M", `dd if=/dev/zero of=/dev/null bs=96M count=2000`},
		{"disk", "--disk", "2M", `head -c 16M /dev/zero >f`},
		{"disk", "--disk", "1M", `i=0; while [ $((i += 1)) -le 5000 ]; do : >$i; done`},
		{"output", "--max-output", "256K", `head -c 16M /dev/zero | tr '\0' x`},
	}
	each(t, func(t *testing.T, c *harness.Caller) {
		repeat(t, len(floods)*scaled(t, 100), 8, func(i int) {
			flood := floods[i%len(floods)]
			text, _ := c.Jail("--json", "-t", "60s", flood.flag, flood.value, "sh", "-ec", flood.script+"; echo survived").Output()
			var r harness.Result
			err := json.Unmarshal(text, &r)
			// With no cgroup the kernel refuses the fork, but jail may not see that it did.
			met := slices.Contains(r.LimitsHit, flood.limit) || r.Layers.Cgroup == "none" && flood.limit == "pids" && strings.Contains(r.Stderr, "fork")
			if err != nil || r.ExitCode == 0 || !met || strings.Contains(r.Stdout, "survived") || len(r.Stdout) > 256<<10 {
				t.Errorf("%s: %v: %.600s", flood.script, err, text)
			}
		})
	})
}

// A program that lives long, unlike jail, would show a descriptor lost in each run.
func TestLibraryLosesNoDescriptor(t *testing.T) {
	harness.Long(t)
	c := harness.Self(t)
	t.Setenv("JAIL_HOME", c.JailHome)
	run := func(i int) {
		cmd := nsjail.Command([]string{"true", "no-such-program", "true", "sleep"}[i%4], "60")
		cmd.Launcher = harness.Binary(t, "jail")
		switch i % 4 {
		case 2:
			cmd.Policy.ReadOnly, cmd.Policy.Dir = []nsjail.Share{{Source: c.Dir}}, "/nowhere"
		case 3:
			cmd.Policy.Timeout = 10 * time.Millisecond
		}
		if result, err := cmd.Run(); result.ExitCode != []int{0, 127, 125, 124}[i%4] {
			t.Errorf("%v: status %d: %v", cmd.Args, result.ExitCode, err)
		}
	}
	count := func() int {
		open, err := os.ReadDir("/proc/self/fd")
		c.Check(err)
		return len(open)
	}
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // a finalizer would hide the loss
	repeat(t, 4, 1, run)                             // what is opened once
	before := count()
	repeat(t, 8+scaled(t, 1000), 8, run)
	harness.Eventually(t, fmt.Sprintf("the descriptors to fall from %d to %d", count(), before), func() bool { return count() <= before })
}
