package batch

import (
	"encoding/base64"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/jail/jail/integration/internal/harness"
)

func outputsOf(t *testing.T, r harness.Result) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, output := range harness.Decode[struct {
		Outputs []struct {
			Path    string
			Content *[]byte `json:"content_base64"`
		}
	}](t, r.Text).Outputs {
		files[output.Path] = string(*output.Content)
	}
	return files
}

// grade runs jobs that use every field through a batch with --truncate, whose operator allows the images task/*.
func grade(t *testing.T, c *harness.Caller, batch *harness.Cmd) {
	t.Helper()
	const meta = `{"z": 12345678901234567890.0,  "a": ["<\u00e9é>", null], "z": 1E2}`
	program, err := os.ReadFile("/bin/echo")
	c.Check(err)
	encode := base64.StdEncoding.EncodeToString
	input := job("long", "seq 400000; echo $WORD >/out/verdict; exit 3", fields{"env": fields{"WORD": "passed"}, "outputs": true}) +
		job("env", `echo "[$CANARY] $WHERE $MORE"`, fields{"env": fields{"CANARY": "", "MORE": "a=b"}}) +
		job("files", "pwd; ../say hi; cat b >/out/b", fields{"cwd": "d", "outputs": true, "files_base64": fields{"say": encode(program), "d/b": "AP8"}}) +
		job("nowhere", "true", fields{"cwd": "/nowhere"}) +
		job("spin", "while :; do :; done", fields{"cpu_time": "50ms"}) +
		job("odd", `cd /out; mkdir d; : >d/empty; echo x >locked; chmod 0 locked d; ln -s /etc/passwd link; mkfifo pipe; truncate -s 17M huge; seq 30000 >wide`, fields{"outputs": true}) +
		job("many", `cd /out; seq 1000 2100 | xargs touch`, fields{"outputs": true}) +
		job("unasked", "test ! -e /out && echo none") +
		`{"id": "meta", "argv": ["true"], "meta": ` + meta + "}\n" +
		`{"id": "bad", "argv": [], "meta": 1.50}` + "\n" +
		job("allowed", "echo /*", fields{"image": "task/a/1"}) +
		job("image", "true", fields{"image": "private"}) +
		job("from", "true", fields{"from": "last"})
	got := check(t, batch.Input(input).Run().WantCode(1).Stdout, map[string]string{
		"long": "exited \n400000\n", "env": "exited [] operator a=b", "files": "exited /sandbox/d\nhi", "nowhere": "error /nowhere", "spin": "cpu_time",
		"odd": "exited", "many": "exited", "unasked": "exited none", "meta": "exited", "bad": "error argv",
		"allowed": "exited /testbed", "image": "error no --allow-root", "from": "error no --allow-root",
	})
	if r := got["long"]; r.ExitCode != 3 || !r.Truncated || len(r.Stdout) > 1<<20 {
		t.Errorf("got %.500s", r.Text)
	}
	odd := outputsOf(t, got["odd"])
	if !strings.HasSuffix(odd["wide"], "\n30000\n") {
		t.Errorf("the last of the outputs has %d bytes", len(odd["wide"]))
	}
	for id, want := range map[string]map[string]string{
		"long": {"verdict": "passed\n"}, "files": {"b": "\x00\xff"}, "odd": {"d/empty": "", "locked": "x\n", "wide": odd["wide"]},
	} {
		if files := outputsOf(t, got[id]); !maps.Equal(files, want) {
			t.Errorf("%s returned %.100q", id, files)
		}
	}
	if count := len(outputsOf(t, got["many"])); count != 1000 {
		t.Errorf("got %d outputs", count)
	}
	for _, want := range [][2]string{
		{"odd", "link was left behind"}, {"odd", "pipe was left behind"}, {"odd", "past 16 MiB"}, {"many", "2000 was left behind"},
		{"meta", `"meta":` + meta + "}"}, {"bad", `"meta":1.50}`},
	} {
		if text := got[want[0]].Text; !strings.Contains(text, want[1]) {
			t.Errorf("%s lacks %s: %.2000s", want[0], want[1], text)
		}
	}
	c.Shell(`grep -rq '"verdict"' "$JAIL_HOME/log"; exits 1 grep -rq content_base64 "$JAIL_HOME/log"`)
}

// operator imports two images, and returns the flags that allow one of them.
func operator(t *testing.T, c *harness.Caller) []string {
	harness.Need(t, "busybox")
	c.Setenv("CANARY", "the operator's own")
	c.Shell(`mkdir -p r/bin r/testbed; cp "$(command -v busybox)" r/bin/sh; for name in task/a/1 private; do $JCTL image import $name r >log 2>&1; done`)
	return []string{"--env", "WHERE=operator", "--allow-root", "task/*"}
}

func TestGrading(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		grade(t, c, c.Ctl(append([]string{"batch", "--truncate"}, operator(t, c)...)...))
		check(t, c.Ctl("batch").Input(job("a", "true", fields{"image": "private"})).Run().WantCode(1).Stdout, map[string]string{"a": "error no --allow-root"})
		c.Ctl("batch", "--allow-root", "[").Run().WantCode(125).WantStderr("not a pattern")
	})
}

func TestGradingOverNATS(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	s := startServer(t, c, "max_payload: 16384")
	s.worker(operator(t, c)...)
	grade(t, c, s.command("batch", "--truncate", "--allow-root", "*"))
	narrow := s.command("batch", "--allow-root", "other").Input(job("a", "true", fields{"image": "task/a/1"}) + job("b", "seq 400000"))
	check(t, narrow.Run().WantCode(1).Stdout, map[string]string{"a": "error no --allow-root", "b": "output"})
}

// Release 0.1.0 refuses an unknown field of the job, in these words, and ignores one beside the job.
func TestAnOldWorkerIsMadeToRefuseTruncate(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	s := startServer(t, c, "")
	conn, err := nats.Connect("nats://127.0.0.1:" + s.port)
	c.Check(err)
	defer conn.Close()
	tickets, err := conn.SubscribeSync("jail.default.v1.ticket.>")
	c.Check(err)
	c.Check(conn.Flush())
	batch := s.command("batch", "--truncate").Input(job("a", "true")).Start()
	ticket, err := tickets.NextMsg(harness.Patience())
	c.Check(err)
	prefix := "jail.default.v1.batch." + strings.Split(ticket.Subject, ".")[4]
	request, err := conn.Request(prefix+".job.1.A.0", nil, harness.Patience())
	c.Check(err)
	if sent := harness.Decode[struct{ Job fields }](t, string(request.Data[1:])); sent.Job["--truncate"] != true {
		t.Errorf("the request is %s", request.Data)
	}
	c.Check(conn.PublishRequest(prefix+".result.1.A.0", "unread", []byte(`.{"status": "error", "error": "line 1: a job has no field \"--truncate\"; the fields are id"}`)))
	batch.Wait().WantCode(1).WantStdout(`too old for \"--truncate\"`)
}

func TestResumeReadsPastMetaAndOutputs(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		more := fields{"outputs": true, "meta": fields{"job": "b", "status": "error", "line": 2}}
		first := job("a", "seq 99999 >/out/f", more)
		c.Ctl("batch", "--resume", "results").Input(first).Run().WantCode(0)
		c.Ctl("batch", "--resume", "results").Input(first + job("b", "true", more)).Run().WantCode(0).WantStderr("1 skipped")
		check(t, c.ReadFile("results"), map[string]string{"a": "exited", "b": "exited"})
	})
}
