package sessions

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestListAndStop(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Setenv("JAIL_HOME", c.Path(strings.Repeat("long/", 50)))
		c.Ctl("session", "ls").Run().Want(0, "")
		s := start(t, c)
		s.sh("sleep 601 &").WantCode(0)
		client := s.jail("sh", "-c", "echo ready; sleep 600").Start()
		client.Await("ready")
		c.Ctl("session", "ls").Run().WantStdout("RUNNING", s.id)
		if info := s.listed(t); info.ID != s.id || info.Commands != 2 || info.Running != 1 {
			t.Errorf("listed as %+v", info)
		}
		if r := c.Ctl("session", "stop", "--json", s.id).Run().Result(); r.ID != s.id || r.Status != "exited" {
			t.Errorf("stopped with %v", r)
		}
		if left := harness.Cgroups(t, s.id); len(left) > 0 || s.sleeping("601") > 0 {
			t.Errorf("left behind: cgroups %v, %d processes", left, s.sleeping("601"))
		}
		client.Wait().WantCode(125).WantStderr("session has ended")
		s.jail("true").Run().WantRefusal(s.id, "no such session")
		c.Ctl("session", "stop", s.id).Run().WantCode(125).WantStderr("no such session")
		c.Ctl("session", "ls", "--json").Run().Want(0, "")
	})
}

func TestBadUsage(t *testing.T) {
	c := harness.Self(t)
	for args, want := range map[string]string{
		"":                                 "start, allow, cp, denials, ls or stop",
		"stop":                             "needs an ID",
		"stop ../x":                        "no such session",
		"start bash":                       "takes no command",
		"start --idle soon":                "--idle",
		"start --ro missing":               "--ro missing",
		"start --session 0123456789abcdef": "--session",
		"start --trace":                    "--trace",
		"start --isolation wasm":           "--isolation",
		"start --without namespaces":       "--without namespaces",
	} {
		c.Ctl(strings.Fields("session "+args)...).Run().Want(125, "").WantStderr(want)
	}
}

func TestStartHoldsNoDescriptor(t *testing.T) {
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		c.Shell(`id=$($JCTL session start --without cgroup 2>&1 7>&1); $J --session $id echo in; $JCTL session stop $id`).WantLines("in")
	})
}

func TestAnIdleSessionEnds(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := start(t, c, "--idle", "3s")
		s.sh("sleep 601 & sleep 3.5; echo busy").Want(0, "busy\n")
		c.WantNoProcesses()
		s.jail("true").Run().WantRefusal("no such session")
	})
}

func TestAKilledHolderLeavesNothing(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := start(t, c)
		s.sh("sleep 601 &").WantCode(0)
		c.Check(syscall.Kill(s.listed(t).Pid, syscall.SIGKILL))
		c.WantNoProcesses()
		c.Ctl("session", "ls").Run().Want(0, "")
		if c.Exists(filepath.Join(c.JailHome, "sessions", s.id)) {
			t.Error("its socket is still there")
		}
		harness.Eventually(t, "a later run to sweep its cgroup", func() bool {
			c.Jail("true").Run()
			return len(harness.Cgroups(t, s.id)) == 0
		})
	})
}

func TestTheSocketIsOutOfReachFromInside(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		shown := c.Mkdir("shown/sessions")
		s := start(t, c, "--allow-secrets", "--ro", c.JailHome+"/..:/host", "--rw", "shown:/shown", "--ro", harness.Binary(t, "jailctl")+":/jailctl")
		socket := filepath.Join(c.JailHome, "sessions", s.id)
		for _, name := range []string{socket, filepath.Dir(socket)} {
			if info, err := os.Stat(name); err != nil || info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s is not private: %v, %v", name, info, err)
			}
		}
		s.sh("find /host -type s").Want(0, "")

		// A second name gets round the hiding, which leaves the check of the peer.
		c.Check(os.Link(socket, filepath.Join(shown, s.id)))
		s.sh("test -S /shown/sessions/" + s.id + " && JAIL_HOME=/shown /jailctl session stop " + s.id).WantCode(125)
		s.sh("echo alive").Want(0, "alive\n")
	})
}

// greet is a client with no checks of its own. It prints whether it was answered.
const greet = `import socket, sys
client = socket.socket(socket.AF_UNIX)
try:
    client.connect(sys.argv[1]); client.send(b"\x0a\0\0\0\0\x08describe"); print(bool(client.recv(1)))
except (PermissionError, ConnectionResetError, BrokenPipeError): print(False)`

func TestOnlyTheOwnerOutsideIsAnswered(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "python3")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Mkdir("shown")
		s := start(t, c, "--without", "landlock", "--rw", "shown:/shown")
		c.Check(os.Link(filepath.Join(c.JailHome, "sessions", s.id), c.Path("shown/s")))
		c.Command("python3", "-c", greet, "shown/s").Run().Want(0, "True\n")
		s.jail("python3", "-c", greet, "/shown/s").Run().Want(0, "False\n")
		if c.UID != os.Geteuid() { // root, whom no file mode stops
			other := harness.Root(t).Command("python3", "-c", greet, "s")
			other.Dir = c.Path("shown")
			other.Run().Want(0, "False\n")
		}
	})
}
