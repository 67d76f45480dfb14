package sessions

import (
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestFilesPersistInOneSessionOnly(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s, other := start(t, c), start(t, c)
		s.sh("echo a >f; echo b >/tmp/f; echo c >~/f").Want(0, "").WantQuiet()
		s.sh("cat f /tmp/f ~/f; exit 7").Want(7, "a\nb\nc\n")
		other.sh("ls -A . /tmp ~ | grep -c ^f").Want(1, "0\n")
		s.jail("cat").Input("in\n").Run().Want(0, "in\n")
		s.jail("no-such-program").Run().WantCode(127)
		s.jail("-C", "/nowhere", "true").Run().WantRefusal("/nowhere")
		s.sh("echo still").Want(0, "still\n")
	})
}

func TestCommandsHaveEveryLayer(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := start(t, c)
		const probe = `grep -E '^(Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp:|SigIgn|SigBlk)' /proc/self/status; ls /proc/self/fd; env | sort
			chmod u+w / && mkdir /new || echo landlock; cat /proc/1/environ || echo shielded; unshare -U true || echo filtered`
		alone, joined := c.JSON("sh", "-c", probe), s.result("sh", "-c", probe)
		if joined.Stdout != alone.Stdout || !strings.HasSuffix(joined.Stdout, "landlock\nshielded\nfiltered\n") {
			t.Errorf("in a session:\n%s\nalone:\n%s", joined.Stdout, alone.Stdout)
		}
		for _, field := range []string{"layers", "limits", "enforcement", "denials", "warnings"} {
			if !reflect.DeepEqual(joined.Fields[field], alone.Fields[field]) {
				t.Errorf("%s: %v in a session, %v alone", field, joined.Fields[field], alone.Fields[field])
			}
		}
		if next := s.result("true"); next.ID == joined.ID || next.ID == s.id || len(next.Denials) > 0 {
			t.Errorf("the next result is not its own: %v", next)
		}
		s.sh(`cat /proc/1/task/*/status | grep CapPrm | sort -u | cut -f2`).Want(0, "0000000000000000\n")
		s.sh(`for n in 1 2 3 6 9 11 15 19 22; do kill -$n 1; done; true`)
		s.sh("echo alive").Want(0, "alive\n")
	})
}

func TestBackgroundProcessesPersist(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := start(t, c)
		// It holds all three streams and the filter, and uses them once its command is over.
		const job = `mkfifo go done; (cat go; seq 100000 && echo e >&2 && unshare -U true 2>&1 | grep -c permitted >done; exec sleep 601) &
			echo $! >pid; seq 30000`
		c.Shell(`out=$($J --session $S sh -c "$1" 2>&1 < <(echo)); echo "${out##*$'\n'}" | is 30000`, job)
		s.sh("echo >go; cat done").Want(0, "1\n")
		harness.Eventually(t, "the job to sleep", func() bool { return s.sleeping("601") == 1 })
		s.sh("kill $(cat pid)").Want(0, "")
		harness.Eventually(t, "the job to end", func() bool { return s.sleeping("601") == 0 })

		if r := s.result("sh", "-c", "echo mine; timeout 5 yes >&2 & exit 3"); r.Stdout != "mine\n" {
			t.Errorf("with a talkative job: %q", r.Stdout)
		}
		c.Shell(`exits 141 $J --session $S timeout 600 yes | head -1 | is y`)
	})
}

func TestLaterCommandsReachEarlierSockets(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "python3")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := start(t, c)
		const places = `import os, socket as s
places = (s.AF_UNIX, "\0name"), (s.AF_UNIX, "/tmp/socket"), (s.AF_INET, ("127.0.0.1", 8000))
`
		s.jail("python3", "-c", places+`servers = [s.socket(family) for family, _ in places]
for server, (_, address) in zip(servers, places): server.bind(address); server.listen()
if not os.fork():
    for server in servers: server.accept()[0].send(b"hi")`).Run().Want(0, "")
		s.jail("python3", "-c", places+`for family, address in places:
    client = s.socket(family); client.connect(address); print(client.recv(2).decode())`).Run().Want(0, "hi\nhi\nhi\n")
	})
}

// tree leaves processes in another Unix session, with no parent and no variables.
const tree = `(setsid env -i sleep 602 &); sleep 602 & `

func TestAnEndedCommandTakesItsTreeAndNoOther(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := start(t, c)
		s.sh("sleep 601 &").WantCode(0)
		for status, args := range map[string][]string{
			"timeout":  {"-t", "500ms", "sh", "-c", tree + "wait"},
			"cpu_time": {"--cpu-time", "200ms", "sh", "-c", tree + "while :; do :; done"},
			"output":   {"--max-output", "1k", "sh", "-c", tree + "seq 10000; wait"},
		} {
			if r := s.result(args...); r.Status != status || s.sleeping("602") != 0 {
				t.Errorf("want %s and nothing left; %d are left after %v", status, s.sleeping("602"), r)
			}
		}
		client := s.jail("sh", "-c", tree+"wait").Start()
		harness.Eventually(t, "the tree", func() bool { return s.sleeping("602") == 2 })
		client.Signal(syscall.SIGKILL)
		harness.Eventually(t, "the tree to end with its jail", func() bool { return s.sleeping("602") == 0 })
		if s.sleeping("601") != 1 {
			t.Error("another command's process was ended too")
		}
	})
}

func TestSignalsReachTheProgram(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		client := start(t, c).jail("sh", "-c", `trap 'exit 9' TERM; echo ready; sleep 600 & wait`).Start()
		client.Await("ready")
		client.Signal(syscall.SIGTERM)
		client.Wait().Want(9, "ready\n")
	})
}

func TestSuspendingJailStopsOnlyItsCommand(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := start(t, c)
		s.sh("sleep 601 &").WantCode(0)
		states := func() (states string) {
			for _, p := range s.Processes() {
				if state := p.Status("State"); p.Args[0] == "sleep" && len(state) > 0 && state[0] == "T" {
					states += p.Args[1] + " "
				}
			}
			return states
		}
		shell := c.Bash(`set -m; $J --session $S sh -c "$1" & echo "pid $! ."; wait -f $!`, tree+"wait").Start()
		pid, err := strconv.Atoi(strings.Fields(shell.Await(" .").Stdout)[1])
		c.Check(err)
		harness.Eventually(t, "the tree", func() bool { return s.sleeping("602") == 2 })
		c.Check(syscall.Kill(pid, syscall.SIGTSTP))
		harness.Eventually(t, "it to stop", func() bool {
			return states() == "602 602 " && harness.Process{Pid: pid}.Status("State")[0] == "T"
		})
		c.Check(syscall.Kill(pid, syscall.SIGCONT))
		harness.Eventually(t, "it to go on", func() bool { return states() == "" })
		c.Check(syscall.Kill(pid, syscall.SIGTERM))
		shell.Wait()
	})
}

func TestTheTimeoutIsEachCommands(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := start(t, c, "-t", "1s")
		s.jail("sleep", "600").Run().WantCode(124)
		// On a busy machine any command may run out of time.
		harness.Eventually(t, "a later command to get its own time", func() bool {
			out := s.sh("echo alive")
			return out.Code == 0 && out.Stdout == "alive\n"
		})
	})
}

func TestMemory(t *testing.T) {
	// hold takes so many bytes, says so, and keeps them.
	hold := func(size string) string {
		return "dd if=/dev/zero bs=" + size + " count=1 2>/dev/null | { head -c1 >/dev/null; "
	}
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := start(t, c, "-m", "128M")
		for _, args := range [][]string{
			{"-m", "32M", "dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=3000"},
			{"dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1000"},
		} {
			if r := s.result(args...); r.Status != "memory" || r.ExitCode != 137 {
				t.Errorf("%v: %v", args, r)
			}
		}
		// Each fits, but not both. The larger goes.
		s.sh("mkfifo held; " + hold("50M") + "echo >held; exec sleep 601; } & cat held").WantCode(0)
		if r := s.result("dd", "if=/dev/zero", "of=/dev/null", "bs=110M", "count=2000"); r.Status != "memory" {
			t.Errorf("beside a background process: %v", r)
		}
		if r := s.result("true"); r.Status != "exited" || len(r.LimitsHit) > 0 || s.sleeping("601") != 1 {
			t.Errorf("afterwards: %v", r)
		}
	})
}

func TestUsageIsEachCommandsOwn(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := start(t, c)
		// The second leaves its memory behind, as a file.
		for _, to := range []string{"/dev/null", "/tmp/big"} {
			busy := s.result("sh", "-c", "head -c 200M /dev/zero | cksum; dd if=/dev/zero bs=64M count=1 of="+to)
			for range 4 {
				if r := s.result("true"); r.PeakMemory > 32<<20 || busy.PeakMemory < 64<<20 || r.CPUMS >= busy.CPUMS {
					t.Errorf("after %v came %v", busy, r)
				}
			}
		}
	})
}

func TestProcessLimit(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := start(t, c, "--pids", "40")
		for _, lower := range [][]string{{"--pids", "10"}, nil} {
			r := s.result(append(lower, "sh", "-c", "for i in $(seq 60); do sleep 601 & done")...)
			if n := s.sleeping("601"); !slices.Contains(r.LimitsHit, "pids") || n > int(r.Limits["pids"])+4 {
				t.Errorf("%d were started: %v", n, r)
			}
		}
	})
}

func TestACommandOnlyTightens(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("d/e/f", "")
		s := start(t, c, "-m", "256M", "-t", "5m", "--cpu-time", "1m", "--max-output", "2M", "--ro", "d:/d", "--env", "A=1")
		for _, wider := range []string{
			"--memory 1G", "--memory 0", "--timeout 6m", "--timeout 0", "--cpus 3", "--pids 513", "--cpu-time 0", "--max-output 3M",
			"--disk 1M", "--ro d", "--rw d", "--cow d", "--in d", "--out o", "--keep", "--hide d", "--allow-secrets", "--tool sh",
			"--allow-host localhost:1", "--add-host a:127.0.0.1", "--publish 1", "--allow-package npm:a", "--allow-packages d/e/f",
			"--image i", "--scan", "--trace", "--audit off", "--isolation gvisor", "--seccomp d/e/f", "--plan",
			"--without seccomp", "--without landlock", "--without namespaces",
		} {
			words := strings.Fields(wider)
			s.jail(append(words, "touch", "ran")...).Run().WantRefusal(words[0])
		}
		s.sh("ls").Want(0, "")
		s.jail("--env", "B=2", "-C", "/tmp", "sh", "-c", "echo $A $B $PWD").Run().Want(0, "1 2 /tmp\n")
		c.Shell(`cd d/e; $J --session $S sh -c 'echo $A $B $PWD'`).WantLines("1 /d/e")

		const connect = "echo >/dev/tcp/127.0.0.1/1"
		if r := s.result("--seccomp", "strict", "bash", "-c", connect); r.Layers.Seccomp != "strict" || !strings.Contains(r.Text, "socket(AF_INET)") {
			t.Errorf("strict: %v", r)
		}
		if r := s.result("bash", "-c", connect); !strings.Contains(r.Stderr, "refused") || len(r.Denials) > 0 {
			t.Errorf("after strict: %v", r)
		}
		start(t, c, "--seccomp", "strict").jail("--seccomp", "default", "true").Run().WantRefusal("--seccomp")
		start(t, c, "--without", "cgroup").jail("--require", "cgroup", "true").Run().WantRefusal("--require cgroup")
	})
}

func TestTerminals(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "script")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := start(t, c)
		inTerminal := func(script string) *harness.Cmd {
			cmd := c.Command("script", "-qec", `exec $J --session $S sh -c "$SCRIPT"`, "/dev/null")
			cmd.Env = append(cmd.Env, "SCRIPT="+script)
			cmd.Stdin, _ = c.Pipe()
			return cmd
		}
		leaveJob := func(name string) {
			inTerminal("mkfifo " + name + " " + name + ".done; (cat " + name + "; seq 50000 && echo survived >" + name + ".done) & echo mine >/dev/tty").Run().
				WantCode(0).WantStdout("mine")
			s.sh("echo >" + name + "; cat " + name + ".done").WantStdout("survived")
		}
		inTerminal("no-such-program").Run().WantCode(127)
		leaveJob("alone")

		first := inTerminal("trap 'exit 5' INT; echo ready; sleep 600")
		keys, keyboard := c.Pipe()
		first.Stdin = keys
		running := first.Start()
		running.Await("ready")
		leaveJob("beside")
		s.sh("echo x >/dev/tty || echo none").Want(0, "none\n")
		harness.Eventually(t, "sleep", func() bool { return s.sleeping("600") == 1 })
		_, err := keyboard.WriteString("\x03")
		c.Check(err)
		running.Wait().WantCode(5)
	})
}
