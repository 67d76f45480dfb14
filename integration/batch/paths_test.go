package batch

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestAJobLearnsNoHostPath(t *testing.T) {
	t.Parallel()
	for _, route := range []string{"batch", "worker"} {
		t.Run(route, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, c *harness.Caller) {
				harness.NeedLibseccomp(t, c)
				canary := c.WriteFile("canary", "#!/bin/sh\n")
				c.WriteFile("profile.json", `{"defaultAction": "SCMP_ACT_ALLOW"}`)
				c.WriteFile(c.JailHome+"/log", "in the way") // so that each run warns that it is not logged
				c.Jail("--trace", "cat", "canary").Run().WantStderr(canary + " is on the host")

				input := job("relative", "cat canary") + job("succeeds", "cat canary; true") + `{"id": "program", "argv": ["./canary"]}` + "\n" +
					job("absolute", `cat "$(cat)"`, fields{"stdin": canary}) + `{"id": "missing", "argv": ["/no/such"]}` + "\n" +
					job("widens", "true", fields{"ro": "."})
				flags := []string{"--trace", "--seccomp", "profile.json"}
				var out harness.Output
				var operator *harness.Background
				if route == "batch" {
					operator = c.Ctl(append([]string{"batch"}, flags...)...).Input(input).Start()
					out = operator.Wait()
				} else {
					s := startServer(t, c, "")
					operator = s.worker(flags...)
					out = s.command("batch").Input(input).Run()
				}
				operator.Await("--trace is ignored")
				operator.Await(c.JailHome + "/log")

				got := check(t, out.Stdout, map[string]string{
					"relative": "exited", "succeeds": "exited", "absolute": "exited", "program": "error ./canary: not found inside",
					"missing": "error /no/such: not found inside", "widens": `error a job has no field "ro"`,
				})
				for id, r := range got {
					// A program may repeat a path that it was given.
					if said := strings.Replace(r.Text, "cat: "+canary, "", 1); len(r.Denials) > 0 || strings.Contains(said, filepath.Dir(c.Dir)) {
						t.Errorf("%s: %s", id, r.Text)
					}
				}
				if r := got["succeeds"]; !strings.Contains(r.Text, "this run is not logged") || r.Layers.Seccomp != "file" {
					t.Errorf("got %s", r.Text)
				}
			})
		})
	}
}

func TestAJobIsToldOfItsShares(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	harness.Need(t, "git")
	c.Shell(`git init -q "my project"; echo https://me:made-up@example.invalid/r >"my project/.git/FETCH_HEAD"`)
	c.Ctl("batch", "--rw", "my project:/p").Input(job("a", "true")).Run().WantCode(0).WantStdout(c.Path("my project/.git/FETCH_HEAD") + " has a login")
}

// An error that begins with the program's name may be about a flag of that name.
func TestAProgramNamedAfterAFlagLearnsNoHostPath(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	jobs, feed := c.Pipe()
	cmd := c.Ctl("batch", "--cow", c.Mkdir("project"), "--keep")
	cmd.Stdin = jobs
	operator := cmd.Start()
	fmt.Fprint(feed, job("first", "true"))
	operator.Await(`"job":"first"`)
	c.Check(os.RemoveAll(c.JailHome + "/pending"))
	c.WriteFile(c.JailHome+"/pending", "in the way")
	fmt.Fprintln(feed, `{"id": "flag", "argv": ["--keep"]}`)
	feed.Close()

	got := check(t, operator.Wait().Stdout, map[string]string{"first": "exited", "flag": "error --keep: "})
	if text := got["flag"].Text; strings.Contains(text, c.JailHome) {
		t.Errorf("got %s", text)
	}
}
