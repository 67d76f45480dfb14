package integration

import (
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestCannotRunAndNotFound(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Jail("no-such-program").Run().Want(127, "").WantStderr("jail: ", "no-such-program", "not found")
		c.Jail("/etc/passwd").Run().Want(126, "").WantStderr("jail: ", "/etc/passwd")
		if testing.Short() {
			return
		}
		c.Jail("/no/such/program").Run().Want(127, "").WantStderr("/no/such/program")
		c.Jail("/usr").Run().Want(126, "").WantStderr("/usr")

		// The program's own 125 to 127 are not jail's to explain.
		for _, code := range []string{"125", "126", "127"} {
			c.Jail("sh", "-c", "exit "+code).Run().WantQuiet()
		}
	})
}

func TestBadRequestsAreRefused(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Mkdir("d")
		cases := []struct{ flags, says string }{
			{"--no-such-flag", "--no-such-flag"},
			{"--ro missing", "missing"},
			{"--rw missing:/m", "missing"},
			{"--ro d:/proc", "/proc"},
			{"--ro :/d", "--ro"},
			{"--chdir /nowhere", "/nowhere"},
			{"--env =value", "--env"},
			{"--without walls", "walls"},
			{"--require walls", "landlock"},
			{"--without seccomp --require seccomp", "seccomp"},
			{"--result missing/r.json", "missing/r.json"},
		}
		if testing.Short() {
			cases = cases[:1]
		}
		for _, tc := range cases {
			c.Jail(append(strings.Fields(tc.flags), "echo", "ran")...).Run().WantRefusal(tc.says)
		}
		if c.Exists("missing") {
			t.Error("a refused run made the folder that it lacked")
		}
	})
}

func TestIncompleteCommandLine(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.Self(t)
	c.Jail().Run().WantRefusal("--help")
	c.Jail("--memory").Run().WantRefusal("--memory")
}

func TestUnsharedFileGetsAHint(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		script := c.WriteFile("job.sh", "#!/bin/sh\nexit 3\n")
		c.Jail("cat", "job.sh").Run().WantCode(1).WantStderr("jail: ", "--in job.sh")
		c.Jail("cat", script).Run().WantCode(1).WantStderr("jail: ", "--ro")
		c.Jail("./job.sh").Run().WantCode(127).WantStderr("jail: ", "--in job.sh")

		// No hint when the file was shared, or the command did not fail.
		c.Jail("--ro", ".", "sh", "job.sh").Run().WantCode(3).WantQuiet()
		c.Jail("echo", "job.sh").Run().WantCode(0).WantQuiet()
	})
}

func TestMessagesEscapeControlCharacters(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.Self(t)
	const name = "odd\x1b[2J\rname"
	c.WriteFile(name+".txt", "")
	for _, args := range [][]string{{name}, {"--ro", name, "true"}, {"--" + name}, {"-C", "/" + name, "true"}, {"false", name + ".txt"}} {
		if out := c.Jail(args...).Run().WantStderr("odd"); strings.ContainsAny(out.Stderr, "\x1b\r") {
			t.Errorf("a control character reached the terminal\n%v", out)
		}
	}
}
