package levels

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/internal/stage"
)

// reachForInit tries each way to alter PID 1, and then on a child of its own. It
// prints what went otherwise than it should.
const reachForInit = `
import ctypes, fcntl, os, resource, signal, subprocess, sys, time
libc = ctypes.CDLL(None)

def allowed(attempt, pid):
    try:
        return attempt(pid) != -1
    except OSError:
        return False

def write(name):
    return lambda pid: os.write(os.open(f"/proc/{pid}/{name}", os.O_WRONLY), b"500")

anyones = {
    "prlimit": lambda pid: resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, 0)),
    "renice": lambda pid: os.setpriority(os.PRIO_PROCESS, pid, 19),
    "affinity": lambda pid: os.sched_setaffinity(pid, {0}),
    "scheduler": lambda pid: os.sched_setscheduler(pid, os.SCHED_OTHER, os.sched_param(0)),
    "oom_score_adj": write("oom_score_adj"),
    "stop": lambda pid: os.kill(pid, signal.SIGSTOP),
    "kill": lambda pid: os.kill(pid, signal.SIGKILL),
}
PTRACE_SEIZE = 0x4206
inits = {"ptrace": lambda pid: libc.ptrace(PTRACE_SEIZE, pid, 0, 0), "mem": write("mem"), "comm": write("comm")}
for fd in 0, 1, 2, 9:
    inits[f"descriptor {fd}"] = write(f"fd/{fd}")

for name, attempt in (anyones | inits).items():
    if allowed(attempt, 1):
        print("init:", name)
child = subprocess.Popen(["sleep", "60"])
for name, attempt in anyones.items():
    if not allowed(attempt, child.pid):
        print("not the child:", name)

def sigio(pid, number):
    r, w = os.pipe()
    fcntl.fcntl(r, fcntl.F_SETOWN, pid)
    fcntl.fcntl(r, fcntl.F_SETSIG, number)
    fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC)
    os.write(w, b"x")

for number in range(signal.NSIG):
    allowed(lambda pid: sigio(pid, number), 1)
child = subprocess.Popen(["sleep", "60"])
sigio(child.pid, signal.SIGUSR1)
print("the child got", signal.Signals(-child.wait()).name)
sys.exit(7)
`

func TestGVisorInitIsOutOfReach(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "runsc", "python3")
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		for _, flags := range [][]string{nil, {"--without", "seccomp"}} {
			c.Jail(append(flags, "--isolation", "gvisor", "python3", "-c", reachForInit)...).Run().Want(7, "the child got SIGUSR1\n")
		}
	})
}

// The agent is process 2. Neither its threads nor a signal for it may matter to a program.
const besideTheAgent = `
import fcntl, os, signal, time
for number in set(range(1, signal.NSIG)) - {signal.SIGKILL, signal.SIGSTOP}:
    r, w = os.pipe()
    fcntl.fcntl(r, fcntl.F_SETOWN, 2)
    fcntl.fcntl(r, fcntl.F_SETSIG, number)
    fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC)
    os.write(w, b"x")
try:
    for children in range(20):
        if os.fork() == 0:
            time.sleep(60)
            os._exit(0)
except BlockingIOError:
    exit(children)
`

func TestGVisorAgentIsApartFromPrograms(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "runsc", "python3")
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		c.Jail("--isolation", "gvisor", "--allow-host", "127.0.0.1:9", "--pids", "5", "python3", "-c", besideTheAgent).Run().WantCode(4).WantStderr("--pids")
	})
}

func TestGVisorKeepsWork(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		at(t, c, "gvisor").Shell(`mkdir p; cd p; echo whole >src; mkfifo ../ready
			$L --cow . --keep sh -c 'echo done >finished; exec 5>src; echo half >&5; echo go; sleep 600' >../ready &
			read -r _ <../ready; kill -9 $!; exits 137 wait $!
			$JCTL apply last >/dev/null
			cat finished src | is done whole
			exits 137 $L --disk 8M --cow . --keep bash -c 'for i in $(seq 300); do exec {fd}>$i; head -c 1M /dev/zero >&$fd; rm $i; done' 2>&1 |
				count 'disk limit' | is 1`)
	})
}

func TestGVisorCountsTasksExactly(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "runsc")
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		c.Jail("--isolation", "gvisor", "--pids", "4", "sh", "-c", `for i in 2 3 4 5 6; do sleep 60 & echo $i; done`).Run().Want(2, "2\n3\n4\n")
	})
}

func TestRunscComesFromPath(t *testing.T) {
	harness.Need(t, "runsc")
	t.Parallel()
	runsc := stage.LookPath("runsc")
	if dir := os.Getenv("JAIL_TEST_RUNSC"); dir != "" {
		runsc = filepath.Join(dir, "runsc")
	}
	c := harness.User(t)
	runsc, err := filepath.EvalSymlinks(runsc)
	c.Check(err)
	c.Jail("--isolation", "gvisor", "--plan", "true").Run().WantCode(0).WantStdout("gVisor (" + runsc + ")")
}

func TestGVisorResult(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "runsc")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		r := c.JSON("--isolation", "gvisor", "sh", "-c", "kill -SEGV $$")
		if wantEnding(t, r, "signaled", 139); r.Signal != "SIGSEGV" || r.Layers.LandlockABI != 0 || r.Layers.Seccomp != "default" {
			t.Errorf("got %v", r)
		}
		const forks = `for i in 1 2 3 4 5 6 7 8 9 10 11 12; do sleep 60 & done; echo all`
		if r := c.JSON("--isolation", "gvisor", "--pids", "8", "sh", "-c", forks); r.Stdout != "" || !slices.Contains(r.LimitsHit, "pids") {
			t.Errorf("got %v", r)
		}
		if r := c.JSON("--isolation", "gvisor", "--pids", "16", "sh", "-c", forks); r.Stdout != "all\n" || len(r.LimitsHit) > 0 {
			t.Errorf("got %v", r)
		}
	})
}

func TestGVisorProgramHandlesSignals(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "runsc")
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		running := c.Jail("--isolation", "gvisor", "sh", "-c", `trap "echo caught; exit 3" USR1; sleep 60 & echo ready; wait`).Start()
		running.Await("ready")
		running.Signal(syscall.SIGUSR1)
		running.Wait().Want(3, "ready\ncaught\n")
	})
}

func TestRunscThatFailsIsNotTheProgram(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("bin/runsc", "#!/bin/sh\necho no platform here >&2; exit 1\n")
		c.Setenv("PATH", c.Path("bin"))
		r := c.JSON("--isolation", "gvisor", "true")
		if wantEnding(t, r, "error", 125); r.Stderr != "" || r.Error != "--isolation gvisor: runsc ended before the program did: no platform here" {
			t.Errorf("got %v", r)
		}
	})
}

// The runsc here is a script that runs a sidecar as the real one would, and jail quotes what that prints.
func TestRunscFindsItsSidecars(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		c.WriteFile("release/runsc", "#!/bin/sh\nfor sidecar in \"${0%/*}\"/gvisor-bin/*; do \"$sidecar\"; done; exit 1\n")
		c.WriteFile("release/gvisor-bin/a", "#!/bin/sh\necho plain\n")
		c.WriteFile("store/b", "#!/bin/sh\necho linked\n")
		c.Shell(`mkdir bin; ln -s ../release/runsc bin; ln -s ../../store/b release/gvisor-bin`)
		c.Setenv("PATH", c.Path("bin")+":"+stage.Path)
		c.Jail("--isolation", "gvisor", "true").Run().WantRefusal("runsc ended before the program did: plain linked")

		c.Check(os.Remove(c.Path("store/b")))
		c.Jail("--isolation", "gvisor", "true").Run().WantRefusal("gvisor-bin/b", "no such file")
	})
}

func TestMissingRunscSaysHowToGetIt(t *testing.T) {
	harness.Need(t, "runsc", "unshare", "mount")
	t.Parallel()
	harness.User(t).Bash(`unshare -Ucm --keep-caps bash -c '
		for runsc in $(type -aP runsc); do mount --bind /dev/null "$runsc"; done
		$J --isolation gvisor true'`).Run().WantRefusal("needs runsc", "apt-get install runsc")
}
