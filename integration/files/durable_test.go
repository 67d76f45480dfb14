package files

import (
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// during runs a program in the folder p, and once it is done but still running, a command on the host.
// That command finds jail's pid in $pid, and may end the program with finish.
func during(flags, program, host string) string {
	return `mkdir -p p; echo 1 | tee p/a >p/gone; cd p
coproc { exec $J ` + flags + ` sh -c '` + program + `; echo done; read -r _'; }
pid=$COPROC_PID; exec 3<&${COPROC[0]} 4>&${COPROC[1]}; read -r <&3
finish() { echo >&4; wait $pid; }
` + host + "\n"
}

// ownMounts runs a script in a mount namespace of its own.
func ownMounts(script string) string {
	return `own=; [ $UID = 0 ] || own='--map-current-user --keep-caps'
unshare -m $own bash -s <<'END'
` + script + "\nEND"
}

func TestKeptWorkIsDurable(t *testing.T) {
	const (
		edits   = "echo 2 >a; rm gone; mkdir d; echo 3 >d/new"
		applied = `cat a; $JCTL apply last >/dev/null; cat a d/new; ls`
		want    = "1\n2\n3\na\nd"
	)
	run(t, []harness.Case{
		{Name: "jail is killed", Short: true, Script: during("--cow . --keep", edits, "kill -9 $pid; wait") + applied, Want: want},
		{Name: "jail is killed, with a copy", Short: true, Script: during("--in .:/sandbox --keep", edits, "kill -9 $pid; wait") + applied, Want: want},
		{Name: "and another run comes first", Want: "2", Script: during("--cow . --keep", edits, "kill -9 $pid; wait") +
			`id=$(readlink $JAIL_HOME/kept/last); $J --cow . --keep touch other; $JCTL apply $id >/dev/null; cat a`},
		{Name: "the folder is renamed", Script: during("--cow . --keep", edits, "mv ../p ../q; finish") + applied, Want: want},
		{Name: "the folder is renamed and jail is killed", Script: during("--cow . --keep", edits, "mv ../p ../q; kill -9 $pid; wait") + applied, Want: want},
		{Name: "a touch on the host is no conflict", Script: during("--cow . --keep", edits, "sleep .05; touch a gone; finish") + applied, Want: want},
		{Name: "but an edit of the same size is", Want: "refused\n9",
			Script: during("--cow . --keep", edits, "echo 9 >a; finish") + `$JCTL apply last >/dev/null || echo refused; cat a`},
		{Name: "hard links are kept once", Want: "work\n5", Script: `mkdir p; cd p
			$J --disk 4M --cow . --keep sh -c 'head -c 1M /dev/zero >b1; for i in 2 3 4 5; do ln b1 b$i; done; echo work >main.py'
			$JCTL apply last >/dev/null; cat main.py; cat b? | wc -c | cut -c1`},
		{Name: "the state disk fills", Needs: []string{"mount"}, Want: "precious\nno filler", Script: ownMounts(`
			mkdir p state; mount -t tmpfs -o mode=755,size=4M none state; export JAIL_HOME=$PWD/state/jail; cd p
			$J --cow . --keep sh -c 'echo precious >a; sleep .3; head -c 8M /dev/zero >filler'
			$JCTL apply last >/dev/null; cat a; test -e filler || echo no filler`)},
	})
}

func TestAHostFolderThatCannotBeReadLosesNothing(t *testing.T) {
	t.Parallel()
	harness.User(t).Script(`mkdir -p p/s; `+during("--cow . --keep", "echo 2 >a; echo 3 >s/new", "chmod 0 s; finish")+
		`$JCTL apply last a >/dev/null; chmod 755 s; $JCTL apply last >/dev/null; cat a s/new`, "2\n3")
}

func TestLastIsTheLatestRunAskedToKeep(t *testing.T) {
	then := func(next string) string {
		return `echo 1 >a; $J --cow . --keep sh -c 'echo earlier >a'; ` + next + `; $JCTL apply last >/dev/null; cat a`
	}
	run(t, []harness.Case{
		{Name: "refused", Script: then("$J --cow . --keep --ro /no/such/path true"), Want: "1"},
		{Name: "with a mistyped flag", Script: then("$J --cow . --timeot 5 --keep true"), Want: "1"},
		{Name: "with a broken policy", Script: then("echo 'keep = tru' >../p.toml; $J --policy ../p.toml true"), Want: "1"},
		{Name: "with a bad result file", Script: then("$J --cow . --keep --result no/r true"), Want: "1"},
		{Name: "a session with a bad flag", Script: then("$JCTL session start --cow . --keep -m bogus"), Want: "1"},
		{Name: "a batch with a bad flag", Script: then("$JCTL batch --cow . --keep -m bogus"), Want: "1"},
		{Name: "a server with a bad flag", Script: then("$JCTL mcp --cow . --timeot 5 --keep"), Want: "1"},
		{Name: "not found", Script: then("$J --cow . --keep no-such-program"), Want: "1"},
		{Name: "with no changes", Script: then("$J --cow . --keep true"), Want: "1"},
		{Name: "not a plan, nor a run that keeps nothing", Script: then("$J --cow . --keep --plan >/dev/null; $J --cow . true"), Want: "earlier"},
		{Name: "still going", Want: "1\n1\n2", Script: during("--cow . --keep", "echo 2 >a",
			`$JCTL apply last 2>&1 | grep -c "still going"; cat a; finish; $JCTL apply last >/dev/null; cat a`)},
	})
}

func TestAFileThatALimitCutShortIsHeldBack(t *testing.T) {
	cut := func(flags, rest string) string {
		return `mkdir p; cd p; echo whole >src
$J ` + flags + ` --cow . --keep python3 -c 'import time
with open("finished", "w") as f: f.write("done\n")
time.sleep(.3)
f = open("src", "w"); f.write("half"); f.flush(); time.sleep(.3)
` + rest + `' >/dev/null
$JCTL apply last 2>&1 | grep -c 'src.*cut.* short'; cat src finished; $JCTL apply last src >/dev/null; head -c 4 src`
	}
	python := []string{"python3"}
	const want = "1\nwhole\ndone\nhalf"
	run(t, []harness.Case{
		{Name: "disk", Short: true, Needs: python, Script: cut("--disk 2M", `f.write("x" * 9_000_000); time.sleep(20)`), Want: want},
		{Name: "time", Needs: python, Script: cut("-t 4s", "time.sleep(20)"), Want: want},
		{Name: "memory", Needs: python, Script: cut("-m 64M", `x = b"x" * 200_000_000; time.sleep(20)`), Want: want},
		{Name: "output", Needs: python, Script: cut("--max-output 1K", `print("x" * 9999, flush=True); time.sleep(20)`), Want: want},
		{Name: "with no namespaces", Want: "1\nwhole", Script: `mkdir p; echo whole >p/src
$J --without namespaces -t 2s --in p --keep sh -c 'exec 3>p/src; printf half >&3; sleep 20'
$JCTL apply last 2>&1 | grep -c 'src.*cut.* short'; cat p/src`},
	})
}

func TestAFileIsHeldBackWhenPID1IsKilled(t *testing.T) {
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		c.WriteFile("p/src", "whole\n")
		// The pause lets the supervisor see the open file.
		running := c.Jail("--cow", "p:/p", "--keep", "sh", "-c", "echo done >/p/finished; exec 3>/p/src; printf half >&3; sleep 2; echo started; sleep 50").Start()
		running.Await("started")
		c.Check(syscall.Kill(c.Process("jail-init").Pid, syscall.SIGKILL))
		running.Wait().WantCode(125).WantStderr("PID 1 was ended by SIGKILL")
		c.Script(`$JCTL apply last 2>&1 | grep -c 'src.*cut.* short'; cat p/src p/finished`, "1\nwhole\ndone")
	})
}

// Each way writes 600 MiB at most, slowly enough for a poll on a busy machine.
func TestLayersOnDiskCannotFillTheHost(t *testing.T) {
	flood := func(each string) string {
		return `mkdir p; cd p; $J --json --disk 8M --cow . --keep python3 -c 'import mmap, os, socket, time
held, (ours, theirs) = [], socket.socketpair()
for i in range(600):
    f = os.open(str(i), os.O_CREAT | os.O_RDWR); os.write(f, bytes(1 << 20)); time.sleep(.005)
    ` + each + `' | jq -r '.status, .exit_code, .enforcement.disk, .limits_hit[]'`
	}
	needs := []string{"python3", "jq"}
	const want = "disk\n137\npolled\ndisk"
	run(t, []harness.Case{
		{Name: "with files", Short: true, Needs: needs, Script: flood("os.close(f)"), Want: want},
		{Name: "deleted and open", Short: true, Needs: needs, Script: flood("os.unlink(str(i))"), Want: want},
		{Name: "deleted and in a socket", Needs: needs, Script: flood(`os.unlink(str(i)); socket.send_fds(ours, [b"x"], [f]); os.close(f)`), Want: want},
		{Name: "deleted and mapped", Needs: needs, Want: want,
			Script: flood(`import ctypes; os.unlink(str(i)); ctypes.CDLL(None).mmap(None, 4096, 1, 1, f, 0); os.close(f)`)},
		{Name: "deleted and named in a Landlock rule", Needs: needs, Want: "95", Script: `mkdir p; cd p; $J --cow . --keep python3 -c 'import ctypes
libc = ctypes.CDLL(None, use_errno=True); libc.syscall(444, None, 0, 1); print(ctypes.get_errno())'`},
		{Name: "by reserving space", Want: "refused", Script: `mkdir p; cd p; $J --disk 8M --cow . --keep sh -c 'fallocate -l 64M f || echo refused'`},
	})
}

func TestTheListOfChangesIsBounded(t *testing.T) {
	run(t, []harness.Case{{Name: "in bytes", Needs: []string{"python3", "jq"}, Want: "true\n4000", Script: `mkdir p; cd p
		$J --json --cow . python3 -c 'import os
os.makedirs(deep := "/".join(["x" * 250] * 12))
for i in range(4000): open(f"{deep}/{i}", "w").close()' | jq '.changes_omitted > 0, .changes_omitted + (.changes | length)'`}})
}
