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

func TestProcesses(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "the exit status is the program's", Short: true, Script: `
for n in 0 9 255; do $J sh -c "exit $n"; echo $?; done`, Want: "0\n9\n255"},

		{Name: "a signal's default action applies", Short: true, Script: `
$J sh -c 'kill -HUP $$; echo alive'; echo $?`, Want: "129"},

		{Name: "a crash leaves no core file", Script: `
ulimit -c hard; $J --rw . sh -c 'kill -SEGV $$'; echo $?; ls`, Want: "139"},

		{Name: "the tree ends with the program", Short: true, Script: `
$J sh -c 'sleep ` + forever + ` & setsid sleep ` + forever + ` & echo bye' | cat`, Want: "bye"},

		{Name: "orphans are reaped, and their status is not the program's", Script: `
$J -t 30 sh -c 'pid=$(sh -c "(exit 9) & echo \$!"); while test -e /proc/$pid; do sleep 0.01; done'; echo $?`, Want: "0"},

		{Name: "ignored signals are reset", Script: `
trap '' HUP INT PIPE TERM USR1 TSTP; $J awk '/^Sig(Ign|Blk)/ {print $2}' /proc/self/status`,
			Want: "0000000000000000\n0000000000000000"},

		{Name: "blocked signals are unblocked", Needs: []string{"perl"}, Script: `
perl -MPOSIX -e 'sigprocmask(SIG_BLOCK, POSIX::SigSet->new(SIGUSR1, SIGALRM)); exec @ARGV' $J awk '/^SigBlk/ {print $2}' /proc/self/status`,
			Want: "0000000000000000"},

		{Name: "the open-file limit is the caller's, not the one Go raises", Script: `
ulimit -Sn 777; $J sh -c 'ulimit -Sn'`, Want: "777"},

		{Name: "a strict umask does not spoil the root", Script: `
umask 077; $J sh -c 'id -un >/tmp/name && test -s /tmp/name && echo fine'`, Want: "fine"},

		{Name: "parallel runs do not mix", Script: `
seq 24 | xargs -P 8 -I{} $J sh -c 'echo {} >f; echo {} >/tmp/f; cmp f /tmp/f && cat f' | sort -n | cmp - <(seq 24) && echo apart`, Want: "apart"},
	})
}

func TestSignalsAreForwarded(t *testing.T) {
	signals := []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}
	if testing.Short() {
		signals = signals[:1]
	}
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		for _, sig := range signals {
			run := c.Jail("sh", "-c", fmt.Sprintf(`trap 'echo handled; exit 6' %d; sleep %s & echo ready; wait`, sig, forever)).Start()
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
		c.Script(`find . -mindepth 1; grep -cF "$PWD" /proc/self/mountinfo`, "./tmp\n0")
	})
}

func TestASignalEndsAStartThatIsStuck(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		// Opening the pipe for writing returns once jail is reading its profile.
		c.Script(`mkfifo profile; $J --seccomp profile echo ran & exec 3>profile; kill $!; wait $!; echo $?`, "143")
	})
}
