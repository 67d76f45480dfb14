package files

import (
	"os"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestHostChangesDuringTheRun(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		for _, flag := range []string{"--cow", "--in"} {
			c.Shell(`rm -rf p; mkdir -p p/d; for f in p/edited p/d/removed p/untouched; do echo 1 >$f; done`)
			read, write := c.Pipe()
			cmd := c.Jail(flag, "p:p", "--keep", "sh", "-c", "echo box | tee -a p/edited p/d/removed p/new; echo ready; read line")
			cmd.Stdin = read
			running := cmd.Start()
			running.Await("ready")
			c.Shell(`echo host | tee p/edited p/untouched; rm p/d/removed`)
			write.Close()
			running.Wait()
			out := c.Ctl("apply", "last").Run().WantCode(1).WantStderr("p/edited", "p/d/removed")
			if strings.Count(out.Stderr, "conflict at") != 2 || c.Exists("p/new") || c.ReadFile("p/edited") != "host\n" {
				t.Errorf("%s: %v", flag, out)
			}
		}
	})
}

func TestKilledApplyIsFinishedByTheNext(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Source(scripts)
		const edits = `for i in $(seq 100 399); do echo $i >f$i; done; rm a; mkdir a; echo new >a/f; rm -r z; echo new >z`
		c.Shell(`mkdir -p p/z; cd p; touch a z/f; cp -a . ../want; $J --cow . --keep sh -ec "$1"; cd ../want; sh -ec "$1"`, edits)
		// Once while it writes, and once while it renames.
		for _, sign := range []string{".jail-", "f100"} {
			apply := c.Ctl("apply", "last")
			running := apply.Start()
			for seen := false; !seen && c.Exists(c.JailHome+"/kept/last/data"); {
				entries, err := os.ReadDir(c.Path("p"))
				c.Check(err)
				for _, entry := range entries {
					seen = seen || strings.HasPrefix(entry.Name(), sign)
				}
				seen = seen || len(c.Processes()) == 0
			}
			_ = apply.Process.Kill() // by its pidfd, since it may have ended and been reaped
			running.Wait()
		}
		c.Shell(`if [[ -e $JAIL_HOME/kept/last/manifest.json ]]; then $JCTL apply last; fi # it may have finished before the kill
			diff <(tree p) <(tree want)`)
	})
}

// The folder was written by the first release, and every later one must read it.
func TestVersion1StillApplies(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	c.WriteFile("p/a%", "1\n")
	c.WriteFile(c.JailHome+"/kept/0123456789abcdef/data", "9\n1\n")
	c.WriteFile(c.JailHome+"/kept/0123456789abcdef/manifest.json", `{"version":1,"id":"0123456789abcdef","began":"2026-01-02T03:04:05Z","launchers":[],
"trees":[{"root":"`+c.Path("p")+`","changes":[{"path":"a%25",
"old":{"type":"file","mode":420,"size":2,"sha256":"4355a46b19d348dc2f57c046f8ef63d4538ebb936000f3c9ee954a27460dd865","at":2},
"new":{"type":"file","mode":420,"size":2,"sha256":"2e6d31a5983a91251bfae5aefa1c0a19d8ba3cf601d0e8a706b4cfa9661a6b8a","at":0}},
{"path":"d","new":{"type":"folder","mode":493}},{"path":"d/l","new":{"type":"link","target":"../a%25"}}]}]}`)
	c.Shell(`$JCTL diff 0123 | grep '^[-+][0-9]'; $JCTL apply 0123 >/dev/null; cat p/d/l`).WantLines("-1\n+9\n9")
}
