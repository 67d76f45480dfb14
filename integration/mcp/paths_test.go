package mcp

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestAClientLearnsNoHostPath(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("here/canary", "on the host\n")
		c.Jail("cat", "here/canary").Run().WantStderr("is on the host") // the person at the command is told
		client := connect(t, c, "--trace")
		client.server.Await("--trace is ignored")
		if said := client.session.InitializeResult().Instructions; strings.Contains(said, filepath.Dir(c.Dir)) {
			t.Errorf("the instructions are %q", said)
		}
		for _, top := range []string{"", c.Dir + "/"} {
			for _, try := range []func(name string) reply{
				func(name string) reply { return client.sh("cat " + name) },
				func(name string) reply { return client.sh(name) },
				func(name string) reply { return client.call("read_file", fields{"path": name}) },
			} {
				present, absent := try(top+"here/canary").fails(), try(top+"here/absent").fails()
				if strings.ReplaceAll(present.text, "canary", "absent") != absent.text || top == "" && strings.Contains(present.all, c.Dir) {
					t.Errorf("a file on the host gives %s, and none gives %s", present.all, absent.all)
				}
			}
		}
	})
}

func TestOnlyTheOperatorHearsOfTheHostsFailures(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		logs := c.Mkdir("private logs")
		client := keeping(t, c, "--audit", logs+"/log")
		withheld := func(r reply, path string) {
			t.Helper()
			if r.fails("the operator has the rest"); strings.Contains(r.all, filepath.Dir(c.Dir)) || strings.Contains(r.all, "logs") {
				t.Errorf("got %s", r.all)
			}
			client.server.Await(path)
		}
		c.WriteFile(c.JailHome+"/pending", "in the way")
		withheld(client.sh("true"), c.JailHome+"/pending")
		c.Shell(`rm "$JAIL_HOME/pending"`)
		client.sh("true").succeeds()
		c.Shell(`rm -r "private logs"; touch "private logs"`)
		withheld(client.sh("true"), logs)
		withheld(client.call("run_code", fields{"language": "python", "code": "1"}), logs)
	})
}
