package batch

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

type fields = map[string]any

// job is a line that runs a shell script.
func job(id any, script string, more ...fields) string {
	all := fields{"id": id, "argv": []string{"sh", "-c", script}}
	for _, extra := range more {
		maps.Copy(all, extra)
	}
	text, _ := json.Marshal(all)
	return string(text) + "\n"
}

// results are by ID, or by "line N" where there is none. A repeat fails the test.
func results(t *testing.T, text string, want int) map[string]harness.Result {
	t.Helper()
	all := map[string]harness.Result{}
	for line := range strings.Lines(text) {
		result := harness.ParseResult(t, line)
		key := fmt.Sprint(result.Fields["job"])
		if result.Fields["job"] == nil {
			key = fmt.Sprint("line ", result.Fields["line"])
		}
		if _, seen := all[key]; seen {
			t.Errorf("%s has two results", key)
		}
		all[key] = result
	}
	if len(all) != want {
		t.Fatalf("got %d results, want %d:\n%.3000s", len(all), want, text)
	}
	return all
}

// check takes, for each job, its status and then a part of its stdout or error.
func check(t *testing.T, text string, want map[string]string) map[string]harness.Result {
	t.Helper()
	got := results(t, text, len(want))
	for id, wanted := range want {
		status, part, _ := strings.Cut(wanted, " ")
		if r := got[id]; r.Status != status || !strings.Contains(r.Stdout+r.Error, part) {
			t.Errorf("%s: want %s, got %.1500s", id, wanted, r.Text)
		}
	}
	return got
}

func TestEveryField(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("jobs", job("files", `./run; echo more >>src/a; touch src/b; cat src/a; stat -c %U src/a`,
			fields{"files": fields{"src/a": "é\n", "run": "#!/bin/sh\necho ran"}})+
			job(7, "tr a-z A-Z", fields{"stdin": "abc"})+
			job("slow", "sleep 60", fields{"timeout": 0.2})+
			job("greedy", `exec perl -e '$a = "x" x shift; sleep 30' 200000000`, fields{"memory": "16M"})+
			job("fails", "exit 3"))
		out := c.Ctl("batch", "jobs").Run().WantCode(0).WantStderr("5 jobs", "3 exited (2 with code 0), 1 memory, 1 timeout")
		check(t, out.Stdout, map[string]string{
			"files": "exited ran\né\nmore\nsandbox\n", "7": "exited ABC", "slow": "timeout", "greedy": "memory", "fails": "exited",
		})
	})
}

func TestBadLinesDoNotStopTheRest(t *testing.T) {
	t.Parallel()
	input := "\ufeff" + strings.ReplaceAll(job("first", "echo 1")+"\n  \n{oops\n", "\n", "\r\n") +
		job("typo", "true", fields{"timeot": 1}) +
		`{"id": "huge", "stdin": "` + strings.Repeat("x", 17<<20) + "\"}\n" + `{"argv": ["echo", "last"]}`
	out := harness.Self(t).Ctl("batch").Input(input).Run().WantCode(1).WantStderr("3 error")
	check(t, out.Stdout, map[string]string{
		"first": "exited 1", "line 4": "error line 4: not JSON", "typo": "error line 5", "huge": "error line 6: the job is over the limit of 16 MiB", "line 7": "exited last",
	})
}

func TestFilesStayInTheSandbox(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		with := func(id string, files fields) string { return job(id, "true", fields{"files": files}) }
		input := with("up", fields{"a/../../tmp/x": ""}) + with("absolute", fields{c.Path("x"): ""}) + with("shared", fields{"share/x": ""}) +
			with("clash", fields{"a": "", "a/b": ""}) + with("big", fields{"a": strings.Repeat("x", 2<<20)})
		out := c.Ctl("batch", "--disk", "1M", "--rw", c.Mkdir("share")+":share").Input(input).Run()
		check(t, out.Stdout, map[string]string{
			"up": "error beneath /sandbox", "absolute": "error beneath /sandbox", "shared": "error hidden by the share", "clash": "error clashes", "big": "error raise --disk",
		})
		if c.Exists("x") || c.Exists("share/x") {
			t.Error("a file reached the host")
		}
	})
}

func TestNoJobSeesAnother(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		var input string
		for i := range 12 {
			input += job(i, `./run`, fields{"files": fields{"run": `#!/bin/sh
				find /sandbox /tmp /dev/shm ~ -mindepth 1; grep -ls sleep /proc/[0-9]*/comm
				touch left /tmp/left /dev/shm/left ~/left; sleep 60 &`}})
		}
		for id, r := range results(t, c.Ctl("batch", "-j", "4").Input(input).Run().Stdout, 12) {
			if r.ExitCode != 0 || r.Stdout != "/sandbox/run\n" {
				t.Errorf("job %s: %v", id, r)
			}
		}
	})
}

func TestFlagsAreTheCeiling(t *testing.T) {
	t.Parallel()
	input := job("more", "true", fields{"memory": "1G", "timeout": "1h"}) + job("less", "true", fields{"memory": "32M", "timeout": 0})
	got := results(t, harness.Self(t).Ctl("batch", "-m", "64M").Input(input).Run().WantStderr("more than --memory allows").Stdout, 2)
	for id, memory := range map[string]float64{"more": 64 << 20, "less": 32 << 20} {
		if limits := got[id].Limits; limits["memory_bytes"] != memory || limits["timeout_ms"] != 600_000 {
			t.Errorf("%s ran under %v", id, limits)
		}
	}
}

func TestResumeAfterAnInterrupt(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("jobs", job("a", "echo a")+job("b", "test -e /gate/open || exec sleep 60")+job("c", "echo c"))
		args := []string{"batch", "-j", "1", "--ro", c.Mkdir("gate") + ":/gate", "--resume", "out", "jobs"}
		first := c.Ctl(args...).Start()
		c.Process("sleep")
		c.Ctl(args...).Run().WantCode(125).WantStderr("another batch")
		first.Signal(syscall.SIGINT)
		first.Wait().WantCode(130)
		check(t, c.ReadFile("out"), map[string]string{"a": "exited a"})

		c.WriteFile("out", c.ReadFile("out")+`{"job":"b","line":2,"sche`)
		c.WriteFile("gate/open", "")
		c.Ctl(args...).Run().Want(0, "").WantStderr("1 skipped")
		check(t, c.ReadFile("out"), map[string]string{"a": "exited a", "b": "exited", "c": "exited c"})
	})
}

func TestResumeDoesNotPassOverAnEarlierError(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	c.WriteFile("jobs", job("a", "true"))
	c.WriteFile("out", `{"job":"a","line":1,"status":"error"}`)
	c.Ctl("batch", "--resume", "out", "jobs").Run().WantCode(1).WantStderr("1 earlier results")
}

func TestResumeTellsRepeatedIDsApart(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	c.WriteFile("jobs", job("a", "echo one")+job("a", "echo two"))
	c.WriteFile("out", `{"job":"a","line":1,"status":"exited"}`)
	c.Shell(`$JCTL batch --resume out jobs; tail -n +2 out | jq -j .stdout`).WantLines("two")
	c.WriteFile("out", `{"job":"a","line":2,"status":"exited"}`)
	c.Shell(`exits 1 $JCTL batch --resume out jobs; grep -c 'line 1 has the same id' out`).WantLines("1")
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	text := job("a", "true")
	c.WriteFile("jobs", text)
	for args, want := range map[string]string{
		"--resume jobs jobs":                    "line 1 is not a result",
		"--ro absent jobs":                      "absent",
		"-j 0 jobs":                             "-j is 0",
		"absent":                                "no such file",
		"--nats= jobs":                          "needs a server",
		"--nats nats://127.0.0.1:0 --ro . jobs": "give the other flags to jailctl worker",
	} {
		c.Ctl(append([]string{"batch"}, strings.Fields(args)...)...).Run().Want(125, "").WantStderr(want)
	}
	if c.ReadFile("jobs") != text {
		t.Error("--resume changed a file that holds no results")
	}
}

func TestResultsStreamAndATerminalGetsABar(t *testing.T) {
	t.Parallel()
	harness.Need(t, "script")
	c := harness.Self(t)
	cmd := c.Ctl("batch")
	reader, writer := c.Pipe()
	cmd.Stdin = reader
	running := cmd.Start()
	fmt.Fprint(writer, job("early", "true"))
	running.Await(`"job":"early"`)
	writer.Close()
	if out := running.Wait().WantCode(0); strings.Contains(out.Stderr, "\r") {
		t.Errorf("a bar without a terminal: %q", out.Stderr)
	}
	c.WriteFile("jobs", job(1, "true")+job(2, "true"))
	c.Bash(`script -qec '$JCTL batch jobs >out' /dev/null`).Run().WantStdout("[", "/2, 0 failed", "2 jobs")
}

func TestARefusalNamesAJobsFieldAndNoFlag(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	c.WriteFile("jobs", job("a", "true", fields{"outputs": true}))
	out := c.Ctl("batch", "--without", "namespaces", "jobs").Run().WantCode(1)
	check(t, out.Stdout, map[string]string{"a": `error "outputs" (Policy.CaptureOutputs) needs namespaces`})
}

func TestAJobCannotTestAGuessAtAKey(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("jobs", job("env", "true", fields{"env": fields{"G": "made-up-key"}})+job("argv", ": made-up-key"))
		c.Shell(`export K=made-up-key
			$JCTL batch --secret K@localhost:1 jobs | jq -r .status
			exits 125 $JCTL batch --secret K@localhost:1 --env G=$K jobs`).WantLines("exited\nexited")
	})
}
