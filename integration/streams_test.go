package integration

import (
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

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
		c.Shell(`$J sh -c 'echo $#' sh $(seq 50000)`).WantLines("50000")
	})
}
