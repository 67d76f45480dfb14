package mcp

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/integration/internal/harness"
)

func keeping(t *testing.T, c *harness.Caller, flags ...string) *client {
	t.Helper()
	c.WriteFile("p/old", "old\n")
	return connect(t, c, append([]string{"--cow", "p:/p", "-C", "/p", "--keep"}, flags...)...)
}

func TestEditsOutliveTheServer(t *testing.T) {
	t.Parallel()
	const packages = 2000
	for name, end := range map[string]func(c *harness.Caller, client *client, id string){
		"SIGTERM": func(_ *harness.Caller, client *client, id string) {
			client.server.Signal(syscall.SIGTERM)
			client.server.Wait().WantCode(0).WantStderr("kept the changes; review them with jailctl diff " + id)
		},
		"SIGKILL": func(_ *harness.Caller, client *client, _ string) { client.server.Signal(syscall.SIGKILL) },
		// As the official client does, when storing takes longer than it will wait.
		"a close and then a kill": func(c *harness.Caller, client *client, id string) {
			client.stdin.Close()
			harness.Eventually(client.t, "storing to begin", func() bool {
				return c.Exists(c.JailHome+"/partial/"+id) || c.Exists(c.JailHome+"/kept/"+id)
			})
			_ = client.process.Kill() // it may have finished
		},
	} {
		t.Run(name, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, c *harness.Caller) {
				client := keeping(t, c)
				client.write("old", "edited\n").succeeds()
				id := regexp.MustCompile(`jailctl diff (\w+)`).FindStringSubmatch(client.server.Await("jailctl apply").Stderr)[1]
				count := 3
				if strings.Contains(name, "close") {
					count = packages
				}
				client.sh(fmt.Sprintf("mkdir node_modules; for i in $(seq %d); do echo $i >node_modules/$i.js; done", count)).succeeds()
				if list := client.call("list_changes", nil).succeeds("jailctl diff " + id); list.Kept != id || list.Total != count+1 {
					t.Errorf("got %.500s", list.all)
				}
				end(c, client, id)
				client.server.Wait()
				c.Shell(`$JCTL apply ` + id + ` p/old; cat p/old; $JCTL diff last | count '^+++ .*node_modules'`).
					WantLines(fmt.Sprintf("modified %s\nedited\n%d", c.Path("p/old"), count))
			})
		})
	}
}

func TestResetCannotKeepMoreThanTheDiskLimit(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		client := keeping(t, c, "--disk", "1M")
		fill := func(name, said string) string {
			client.sh("head -c 600K /dev/urandom >" + name).succeeds()
			return client.call("reset", nil).succeeds(said).Kept
		}
		first, second := fill("a", "is fresh"), fill("b", "no new sandbox can start")
		client.sh("true").fails("--disk limit of 1M", "jailctl apply ID", "jailctl discard ID", first, second)
		client.call("reset", nil).succeeds("no new sandbox can start")
		client.write("c", "").fails("no new sandbox can start")

		c.Shell(`$JCTL apply last >/dev/null; wc -c <p/b`).WantLines("614400")
		third := fill("c", "no new sandbox can start")
		c.Ctl("discard", third).Run().WantCode(0)
		client.sh("ls").succeeds("b\nold\n")
		c.Shell(`$JCTL apply ` + first + ` >/dev/null; wc -c <p/a`).WantLines("614400")
	})
}

func TestListChangesCountsWhatItLeavesOut(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	client := connect(t, c, "--cow", c.Mkdir("p")+":/p", "-C", "/p")
	// These names pass the 8 MiB that the library lists.
	client.sh(`n=$(printf %0250d 0); for i in $(seq 12); do mkdir $n; cd $n; done; seq 3000 | xargs touch`).succeeds()
	if list := client.call("list_changes", nil).succeeds("and 2000 more"); len(list.Changes) != 1000 || list.Total != 3000 || list.Omitted != 2000 {
		t.Errorf("%d listed, %d omitted, of %d", len(list.Changes), list.Omitted, list.Total)
	}
}

func TestTheDiskLimitEndsACall(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		client := keeping(t, c, "--disk", "1M")
		if r := client.sh("head -c 4M /dev/zero >big; sleep 300").fails("disk limit of 1M", "remove some"); r.Status != "disk" {
			t.Errorf("got %s", r.all)
		}
		client.sh("rm big; cat old").succeeds("old")
	})
}

func TestTheDiskLimitEndsASandbox(t *testing.T) {
	t.Parallel()
	for _, language := range []string{"shell", "python"} {
		t.Run(language, func(t *testing.T) {
			harness.Need(t, "python3")
			harness.Each(t, func(t *testing.T, c *harness.Caller) {
				client := keeping(t, c, "--disk", "1M")
				client.write("old", "edited\n").succeeds()
				id := client.call("list_changes", nil).Kept
				// This stands for a write so fast that it was far past the limit by the next look.
				go func() {
					c.Process("sleep")
					file, err := os.Create(c.Path("far"))
					if err == nil {
						defer file.Close()
						err = unix.Fallocate(int(file.Fd()), 0, 0, 300<<20)
					}
					if err == nil {
						err = os.Rename(file.Name(), c.JailHome+"/pending/"+id+"/layers/far")
					}
					if err != nil {
						t.Error(err)
					}
				}()
				code := map[string]string{"shell": "sleep 300", "python": "import os; os.system('sleep 300')"}[language]
				client.call("run_code", fields{"language": language, "code": code}).fails("far past the disk limit of 1M", "jailctl diff "+id, "call again")
				client.server.Await("raise it with --disk")
				client.sh("cat old").succeeds("old")
				c.Shell(`$JCTL apply ` + id + ` >/dev/null; cat p/old`).WantLines("edited")
			})
		})
	}
}

func TestARefusedServerOrSessionIsTheLastRun(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	for _, command := range [][]string{{"mcp"}, {"session", "start"}} {
		c.Jail("--cow", c.Mkdir("p")+":/p", "--keep", "touch", "/p/rejected").Run().WantCode(0)
		c.Ctl(append(command, "--cow", "p", "--keep", "--scan")...).Run().WantCode(125).WantStderr("--scan")
		c.Ctl("apply", "last").Run().Want(125, "").WantStderr("was refused")
	}
}
