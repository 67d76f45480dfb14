package integration

import (
	"strconv"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// PID 1 has several threads, and the kernel keeps namespaces and privileges for each.
func TestEveryThreadOfPID1IsConfined(t *testing.T) {
	const (
		status   = `sh -c 'cat /proc/1/task/*/status' | grep -E '^(Uid|CapPrm|CapEff|CapAmb|NoNewPrivs|Seccomp):' | tr '\t' ' ' | sort -u`
		confined = "CapAmb: 0000000000000000\nCapEff: 0000000000000000\nCapPrm: 0000000000000000\nNoNewPrivs: 1\nSeccomp: 2\nUid: 1000 1000 1000 1000"
	)
	harness.Cases(t, []harness.Case{
		{Name: "none shows the host's network", Short: true, Needs: []string{"perl"}, Want: "seen outside\nsame",
			Script: `perl -MIO::Socket::INET -e '$l = IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 1); system @ARGV' bash -c '
				[ $(wc -l </proc/net/tcp) -gt 1 ] && echo seen outside
				$J sh -c "for f in /proc/1/task/*/net/tcp; do cmp \$f /proc/net/tcp || exit; done; [ \$(wc -l <\$f) = 1 ] && echo same"'`},
		{Name: "before the program starts", Short: true, Want: confined, Script: `many() { for _ in 1 2 3 4; do $J "$@"; done; }; many ` + status},
		{Name: "in a session", Short: true, Want: confined, Script: inSession(`$J --session $S ` + status)},
	})
}

// inSession runs a script with a session's ID in $S.
func inSession(script string, flags ...string) string {
	return `S=$($JCTL session start ` + strings.Join(flags, " ") + `); trap '$JCTL session stop $S >/dev/null' EXIT
` + script
}

// alter makes each call that names a process on every thread of PID 1, and then on a child.
const alter = `
import ctypes, fcntl, os, platform, resource, struct, subprocess
libc = ctypes.CDLL(None, use_errno=True)
def raw(amd64, arm64, *args):
    if libc.syscall(amd64 if platform.machine() == "x86_64" else arm64, *args) < 0:
        raise OSError(ctypes.get_errno(), "")
calls = {
    "prlimit": lambda p: resource.prlimit(p, resource.RLIMIT_NOFILE, (77, 77)),
    "prlimit, upper bits": lambda p: raw(302, 261, ctypes.c_long(p + (1 << 32)), 7, struct.pack("QQ", 76, 76), None),
    "setpriority": lambda p: os.setpriority(os.PRIO_PROCESS, p, 19),
    "sched_setaffinity": lambda p: os.sched_setaffinity(p, [min(os.sched_getaffinity(0))]),
    "sched_setscheduler": lambda p: os.sched_setscheduler(p, os.SCHED_BATCH, os.sched_param(0)),
    "sched_setparam": lambda p: os.sched_setparam(p, os.sched_param(0)),
    "sched_setattr": lambda p: raw(314, 274, p, struct.pack("IIQiIQQQ", 48, 3, 0, 19, 0, 0, 0, 0), 0),
    "ioprio_set": lambda p: raw(251, 30, 1, p, 3 << 13),
}
def works(call, pid):
    try:
        return call(pid) or True
    except PermissionError:
        return False
child = subprocess.Popen(["sleep", "50"])
for name, call in calls.items():
    if any([works(call, int(id)) for id in os.listdir("/proc/1/task")]):
        print(name, "reached PID 1")
    if not works(call, child.pid):
        print(name, "did not reach the child")
for which, who in (os.PRIO_USER, 0), (os.PRIO_USER, os.getuid()), (os.PRIO_PGRP, 1), (os.PRIO_PGRP, 0):
    works(lambda who: os.setpriority(which, who, 19), who)
child.kill()
for id in os.listdir("/proc/1/task"):  # a signal that the kernel sends on behalf of the program
    for number in range(65):
        r, w = os.pipe()
        fcntl.fcntl(r, 15, struct.pack("ii", 0, int(id)))  # F_SETOWN_EX
        fcntl.fcntl(r, fcntl.F_SETSIG, number)
        fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC)
        os.write(w, b"x"); os.close(r); os.close(w)
print("niced:", any(os.getpriority(os.PRIO_PROCESS, int(id)) == 19 for id in os.listdir("/proc/1/task")))
`

// signalPID1 sends every signal to every thread. PID 1 must still be there to report the exit status.
const signalPID1 = `for t in /proc/1/task/*; do for s in $(seq 64); do kill -$s ${t##*/}; done; done 2>/dev/null; sleep .1; exit 7`

func TestPID1IsOutOfReach(t *testing.T) {
	python := []string{"python3"}
	cases := []harness.Case{
		{Name: "calls in a session", Short: true, Needs: python, Script: inSession(`$J --session $S python3 -c '` + alter + `'`), Want: "niced: False"},
		{Name: "signals in a session", Short: true, Want: "7\nalive",
			Script: inSession(`$J --session $S sh -c '`+signalPID1+`'; echo $?; $J --session $S echo alive`, "--without landlock")},
		{Name: "its memory and descriptors", Short: true, Want: "0",
			Script: `$J --without landlock sh -c 'for t in /proc/1/task/*; do
				(: <$t/mem) && echo mem; readlink $t/fd/3; (echo 1000 >$t/oom_score_adj) && echo oom; done 2>/dev/null | wc -l'`},
	}
	for _, flags := range []string{"", "--seccomp strict", "--without landlock", "--without cgroup"} {
		cases = append(cases,
			harness.Case{Name: "calls " + flags, Short: flags == "", Needs: python, Script: `$J ` + flags + ` python3 -c '` + alter + `'`, Want: "niced: False"},
			harness.Case{Name: "signals " + flags, Short: flags == "", Script: `$J ` + flags + ` sh -c '` + signalPID1 + `'; echo $?`, Want: "7"})
	}
	harness.Cases(t, cases)
	t.Run("calls under a profile that allows all", func(t *testing.T) {
		harness.Need(t, python...)
		harness.Each(t, func(t *testing.T, c *harness.Caller) {
			harness.NeedLibseccomp(t, c)
			c.Script(`echo '{"defaultAction": "SCMP_ACT_ALLOW"}' >all.json; $J --seccomp all.json python3 -c '`+alter+`'`, "niced: False")
		})
	})
}

// The host can do to PID 1 what the program cannot, and so break its loop.
func TestAnErrorInPID1EndsTheSandbox(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		running := c.Jail("sh", "-c", "echo started; sleep 50").Start()
		running.Await("started")
		c.Command("prlimit", "--nofile=0:0", "--pid", strconv.Itoa(c.Process("jail-init").Pid)).Run().WantCode(0)
		running.Wait().WantCode(125).WantStderr("wait in PID 1")
	})
}

// Between the fork and the execution, PID 1 waits for a child that other commands can reach.
func TestASessionCannotHoldUpItsPID1(t *testing.T) {
	hold := func(how string) string {
		return `S=$($JCTL session start); pid=$($JCTL session ls --json | jq .pid)
$J --session $S sh -c 'cp /bin/true t; mkfifo ready; python3 -c "$0" & cat ready' 'import fcntl, os, signal, time
end = time.time() + 90
` + how + `'
for _ in $(seq 5); do $J --session $S -t 200ms ./t & done 2>/dev/null; sleep .7; kill -9 $pid; wait; echo ended`
	}
	needs := []string{"python3", "jq"}
	harness.Cases(t, []harness.Case{ // each then fails if a process is left
		{Name: "by stopping the child", Needs: needs, Want: "ended", Script: hold(`open("ready", "w").close(); time.sleep(.2)
while time.time() < end:
    try: os.kill(-1, signal.SIGSTOP)
    except OSError: pass`)},
		{Name: "with a lease on its program", Needs: needs, Want: "ended", Script: hold(`signal.signal(signal.SIGIO, signal.SIG_IGN)
fcntl.fcntl(os.open("t", os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_WRLCK); open("ready", "w").close(); time.sleep(90)`)},
	})
}

func TestAProgramCannotRunOnWhileJailIsSuspended(t *testing.T) {
	suspend := func(program string) string {
		return `mkfifo ready; set -m; $J -t 40s python3 -c 'import ctypes, signal, struct, time
` + program + `' >ready 2>said & set +m
read -r _ <ready; kill -TSTP $!; until grep -q "^State:.T" /proc/$!/status; do sleep .01; done
sleep 2; kill -CONT $!; tail --pid $! -f /dev/null -s .05; wait $!; echo $?; grep -c "while jail was suspended" said`
	}
	python := []string{"python3"}
	harness.Cases(t, []harness.Case{
		{Name: "woken by a timer", Needs: python, Want: "137\n1", Script: suspend(`libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
libc.timer_create(1, struct.pack("Qii48x", 0, signal.SIGCONT, 0), ctypes.byref(timer))
libc.timer_settime(timer, 0, struct.pack("4q", 0, 300_000_000, 0, 300_000_000), None)
print(flush=True)
while time.process_time() < 5: pass`)},
		{Name: "but one that stays stopped goes on", Needs: python, Want: "0\n0", Script: suspend(`print(flush=True)
while time.process_time() < 1: pass`)},
	})
}
