package mcp

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestTheInstructionsNameTheFolderHostsAndLimits(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	c.Shell(`mkdir p docs; ln -s p link`)
	for flags, parts := range map[string][]string{
		"":                     {"folder is /sandbox.", "Network: none", "10m0s for each call", "2G of memory", "1G of disk", "512 processes"},
		"--ro docs:/docs":      {"folder is /sandbox.", "/docs is the user's, and is read-only"},
		"--in p":               {"folder is /sandbox.", "/sandbox/p is a copy", "thrown away"},
		"--cow p:p":            {"folder is /sandbox.", "/sandbox/p is a copy"},
		"--cow .:/all -C docs": {"folder is /all/docs."},
		"--cow link":           {"folder is " + c.Path("link") + "."},
		"--rw p:/p":            {"folder is /sandbox.", "/p is the user's own", "real at once"},
		"--cow p:/p --rw docs:/d --keep -m 256M -t 90s --allow-host api.example": {
			"folder is /p.", "kept for the user", "the hosts api.example", "1m30s for each call", "256M of memory", "192M of disk",
		},
	} {
		client := connect(t, c, strings.Fields(flags)...)
		said := client.session.InitializeResult().Instructions
		for _, part := range append(parts, "folder is "+strings.TrimSpace(client.sh("pwd").succeeds().Stdout)+".") {
			if !strings.Contains(said, part) {
				t.Errorf("%s: want %q in %s", flags, part, said)
			}
		}
	}
}

func TestBulkFoldersCrowdOutNoEdit(t *testing.T) {
	for _, flags := range []string{"--cow p:/p", "--cow p:/p --keep", "--in p -C p"} {
		t.Run(flags, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, c *harness.Caller) {
				c.Shell(`mkdir -p p/src; cd p; echo old >src/main; seq 50 >src/before; printf 'build/\n*.log\n' >.gitignore`)
				client := connect(t, c, strings.Fields(flags)...)
				client.call("diff", nil).succeeds("No changes")
				client.sh(`mkdir build node_modules; for i in $(seq 30); do echo bulk | tee build/$i >node_modules/$i; done
					echo bulk >a.log; seq 30000 >a.lock; mv src/before src/moved`).succeeds()
				client.call("edit_file", fields{"path": "src/main", "old": "old", "new": "new"}).succeeds()
				list := client.call("list_changes", nil).succeeds("modified "+c.Path("p/src/main"), "30 changes in "+c.Path("p/build/"), "30 changes in "+c.Path("p/node_modules/"))
				if list.Total != 65 || len(list.Changes) != 65 || list.Omitted != 0 || list.Changes[4].Path != c.Path("p/a.log") || strings.Contains(list.text, "node_modules/7") {
					t.Errorf("got %s", list.all)
				}
				all := client.call("diff", nil).succeeds("-old\n+new\n", "rename to src/moved", "bytes of this patch left out", "30 changes in", "1 other change")
				if strings.Contains(all.text, "bulk") || !strings.HasPrefix(all.text, "diff --git a/src/main") {
					t.Errorf("got %.1000s", all.text)
				}
				for _, path := range []string{"node_modules/7", c.Path("p/build"), "a.log"} {
					if one := client.call("diff", fields{"path": path}).succeeds("+bulk"); strings.Contains(one.text, "src/") {
						t.Errorf("%s: got %.1000s", path, one.text)
					}
				}
				client.call("diff", fields{"path": ".git"}).fails("sums up the commits")
				client.call("diff", fields{"path": "/etc"}).fails("not in a copy")
			})
		})
	}
}

func TestAnEditInABulkFolderIsListedAmongThousands(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	c.Shell(`mkdir -p p/venv; echo old >p/venv/mine`)
	client := connect(t, c, "--cow", "p:/p")
	client.sh(`cd venv; echo new >mine; touch $(seq 1100)`).succeeds()
	if list := client.call("list_changes", nil).succeeds("1101 changes in"); len(list.Changes) != 1 || list.Changes[0].Path != c.Path("p/venv/mine") || list.Omitted != 1100 {
		t.Errorf("got %.1000s", list.all)
	}
}

func TestADiffShowsNothingThatTheSandboxCannotRead(t *testing.T) {
	t.Parallel()
	c := harness.Root(t)
	c.Shell(`mkdir -p p/sub; echo canary | tee p/sub/.env p/sub/foreign >/dev/null; echo first >note; chown 4321 p/sub/foreign; chmod 600 p/sub/foreign`)
	client := connect(t, c, "--cow", "p:/p", "--in", "note", "-C", "/p")
	client.sh("cat sub/foreign").fails("denied")
	c.WriteFile("note", "canary\n")
	client.sh("mv sub other; rm -rf sub; echo mine >/sandbox/note").succeeds()
	if r := client.call("diff", nil).succeeds("note is modified, but"); strings.Contains(r.all, "canary") {
		t.Errorf("got %s", r.all)
	}
}

func TestLineRangesAndEdits(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		client := connect(t, c)
		client.sh(`seq 30000 >f; printf 'a\n%070000d' 0 >wide; seq -f '<%g>' 6 >g; chmod 750 g`).succeeds()
		read := func(path string, first, last int) reply {
			return client.call("read_file", fields{"path": path, "start_line": first, "end_line": last})
		}
		page := read("f", 10, 0).succeeds("Go on with start_line")
		if rest := read("f", page.NextLine, page.NextLine).succeeds(); !strings.HasPrefix(page.Content, "10\n") ||
			!strings.HasSuffix(page.Content+rest.Content, fmt.Sprintf("\n%d\n%d\n", page.NextLine-1, page.NextLine)) {
			t.Errorf("the page ends at %d, and then comes %q", page.NextLine, rest.Content)
		}
		read("wide", 2, 2).succeeds("Go on with offset 65538")
		read("f", 30001, 0).succeeds("Nothing to read")
		read("f", 3, 2).fails("end_line")

		var edits sync.WaitGroup
		for i := range 6 {
			edits.Go(func() {
				client.call("edit_file", fields{"path": "g", "old": fmt.Sprintf("<%d>\n", i+1), "new": fmt.Sprint(i)}).succeeds()
			})
		}
		edits.Wait()
		client.sh("cat g; stat -c ' %a' g").succeeds("012345 750")
		client.call("edit_file", fields{"path": "absent", "old": "a", "new": "b"}).fails("No such file")
	})
}

func TestAJobKeepsToTheOperatorsTimeLimit(t *testing.T) {
	t.Parallel()
	client := connect(t, harness.Self(t), "-t", "300ms")
	id := client.call("run_command", fields{"command": "sleep 300", "background": true, "timeout": 300}).Job
	harness.Eventually(t, "the job to end", func() bool { return client.call("job", fields{"id": id, "wait": 300}).Status == "timeout" })
}

func TestEveryCellIsLogged(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	client := connect(t, c, "--max-output", "1K")
	run := func(code string, timeout float64) {
		client.call("run_code", fields{"language": "bash", "code": code, "timeout": timeout})
	}
	run("true", 0)
	run("(exit 3)", 0)
	run("sleep 300", 0.1)
	run("seq 999; sleep 300", 0)
	run("kill -SEGV $$", 0)
	c.Shell(`$JCTL log --json | jq -r 'select(.command[0] == "(bash cell)") | "\(.command[1]): \(.status) \(.exit_code)"' | LC_ALL=C sort`).
		WantLines("(exit 3): exited 3\nkill -SEGV $$: signaled 139\nseq 999; sleep 300: output 137\nsleep 300: timeout 124\ntrue: exited 0")
}
