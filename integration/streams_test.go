package integration

import (
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestStreams(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "2>&1 keeps its order", Script: `
job='for i in $(seq 300); do echo out $i; echo err $i >&2; done'
sh -c "$job" >want 2>&1
$J --without cgroup sh -c "$job" 2>&1 | cmp - want && echo pipe
$J --without cgroup sh -c "$job" >got 2>&1; cmp got want && echo file
$J --without cgroup --max-output 1M sh -c "$job" 2>&1 | cmp - want && echo capped`, Want: "pipe\nfile\ncapped"},

		{Name: "only a busy pipe is widened", Needs: []string{"python3"}, Script: `
size='import fcntl, time
for _ in range(TRIES):
    if fcntl.fcntl(0, 1032) < 1 << 20: time.sleep(0.05)
print(fcntl.fcntl(0, 1032) == 1 << 20)'
echo | $J python3 -c "${size/TRIES/2}"
head -c 100000 /dev/zero | $J python3 -c "${size/TRIES/200}"`, Want: "False\nTrue"},

		{Name: "a while read loop keeps its input", Script: `
loop() { while read -r word; do $J echo "$word"; done; }
printf 'a\nb\nc\n' >list; loop <list; cat list | loop`, Want: "a\nb\nc\na\nb\nc"},

		{Name: "the program takes only the input that it reads", Script: `
both() { $J sh -c 'read -r x; echo "in $x"'; sed 's/^/out /'; }
printf '1\n2\n' >list; both <list; cat list | both`, Want: "in 1\nout 2\nin 1\nout 2"},

		{Name: "input starts at the caller's offset", Script: `
printf '1\n2\n' >list; { read -r; $J cat; } <list`, Want: "2"},

		{Name: "output shares the caller's offset", Script: `
{ echo 1; $J echo 2; echo 3; } >f; $J echo 4 >>f; cat f`, Want: "1\n2\n3\n4"},

		{Name: "the streams reopen by name", Short: true, Script: `
echo piped | $J cp /dev/stdin /dev/stdout | cat
$J sh -c 'echo filed >/dev/stdout; echo moaned >/dev/stderr' >o 2>e; cat o; tail -1 e`, Want: "piped\nfiled\nmoaned"},

		{Name: "a file as input reopens by name", Script: `echo text >f; $J cat /dev/stdin <f`, Want: "text"},

		{Name: "/dev/null reopens by name", Script: `
$J sh -c 'cat /dev/stdin && echo x >/dev/stdout' </dev/null >/dev/null; echo $?`, Want: "0"},

		{Name: "50 MB of noise crosses two sandboxes whole", Script: `
head -c 50M /dev/urandom >noise; $J cat <noise | $J --max-output 1G cat | cmp - noise && echo whole`, Want: "whole"},

		{Name: "a reader that leaves ends the writer with SIGPIPE", Short: true, Script: `
$J --without cgroup -t 60 yes 2>err | head -2; echo "${PIPESTATUS[0]}"; cat err`, Want: "y\ny\n141"},

		{Name: "the same when output is relayed", Script: `
$J --without cgroup --max-output 1G yes 2>err | head -1; echo "${PIPESTATUS[0]}"; cat err`, Want: "y\n141"},

		{Name: "closed streams do not become jail's own descriptors", Script: `
$J sh -c 'echo hi' <&- 2>&-; $J true <&- >&- 2>&-; echo $?`, Want: "hi\n0"},

		{Name: "output that cannot be stored is a failure", Script: `
$J echo x >/dev/full || echo failed; $J --json true >/dev/full || echo failed`, Want: "failed\nfailed"},
	})
}

func TestStreamsStayApartAndUnchanged(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		const raw = "a\x00\xff\xfe\r\n\x1b[0m no newline"
		out := c.Jail("--without", "cgroup", "sh", "-c", `cat; printf '\377e' >&2`).Input(raw).Run().Want(0, raw)
		if out.Stderr != "\xffe" {
			t.Errorf("stderr changed\n%v", out)
		}
	})
}

func TestOutputArrivesWhileTheProgramRuns(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		r, w := c.Pipe()
		cmd := c.Jail("--max-output", "1M", "sh", "-c", `printf 'name? '; read -r name; echo "hello $name"`)
		cmd.Stdin = r
		run := cmd.Start()
		run.Await("name? ")
		_, err := w.WriteString("you\n")
		c.Check(err)
		run.Wait().Want(0, "name? hello you\n") // with stdin still open
	})
}

// Node and systemd give their children sockets where a shell gives pipes.
func TestSocketsAsStreams(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
		c.Check(err)
		ours, theirs := os.NewFile(uintptr(fds[0]), "ours"), os.NewFile(uintptr(fds[1]), "theirs")
		defer ours.Close()
		_, err = ours.WriteString("ping\n")
		c.Check(err)
		c.Check(syscall.Shutdown(fds[0], syscall.SHUT_WR))

		cmd := c.Jail("sh", "-c", "tr i o; echo by name >/dev/stdout")
		cmd.Stdin, cmd.Stdout = theirs, theirs
		run := cmd.Start()
		theirs.Close()
		run.Wait().WantCode(0).WantQuiet()
		if got, err := io.ReadAll(ours); string(got) != "pong\nby name\n" {
			t.Errorf("the socket gave %q, %v", got, err)
		}
	})
}

func TestFolderAsInputIsRefused(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("d/canary", "tweet")
		c.Bash(`$J cat /proc/self/fd/0/canary <d`).Run().WantRefusal("folder")
	})
}

func TestArgumentsArriveUnchanged(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Jail("printf", "[%s]", "", "a b", "\xff\xc3", "line\nbreak", "$HOME", "*").Run().
			Want(0, "[][a b][\xff\xc3][line\nbreak][$HOME][*]")
		c.Jail("--env", "V=\xff\n=", "printenv", "V").Run().Want(0, "\xff\n=\n")
		c.Script(`$J sh -c 'echo $#' sh $(seq 50000)`, "50000")
	})
}
