package sessions

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestWorkComesBackWhenTheSessionEnds(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("p/f", "old\n")
		c.WriteFile("given", "given\n")
		s := start(t, c, "--cow", "p:/p", "--keep", "--in", "given", "--out", "o")
		s.sh("echo new >/p/f").Want(0, "")
		if r := s.result("sh", "-c", "cat /p/f given >/out/both; cat given missing"); len(r.Changes)+len(r.Denials) > 0 || c.Exists("o/both") {
			t.Errorf("before the end: %v", r)
		}
		r := c.Ctl("session", "stop", "--json", s.id).Run().Result()
		if len(r.Changes) != 1 || r.Changes[0].Path != c.Path("p/f") || c.ReadFile("p/f") != "old\n" || c.ReadFile("o/both") != "new\ngiven\n" {
			t.Errorf("at the end: %v", r)
		}
		if !c.Exists(c.JailHome + "/kept/" + s.id) {
			t.Error("the changes are not kept under the session's ID")
		}
	})
}

func TestEachCommandIsLoggedWhereTheSessionIs(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := start(t, c)
		r := s.result("echo", "logged")
		c.Ctl("log", r.ID).Run().WantStdout("echo logged", s.id)

		c.Mkdir("elsewhere")
		named := start(t, c, "--audit", "named.jsonl")
		c.Shell("cd elsewhere; $J --session $S true first; exits 125 $J --session $S --audit off true second")
		start(t, c, "--audit", "off").jail("true", "third").Run().WantCode(0)
		if log := c.ReadFile("named.jsonl"); !strings.Contains(log, "first") || !strings.Contains(log, "second") || !strings.Contains(log, named.id) {
			t.Errorf("the named log has:\n%s", log)
		}
		if log := c.Ctl("log").Run().Stdout; strings.Contains(log, "first") || strings.Contains(log, "third") {
			t.Errorf("the default log has:\n%s", log)
		}
	})
}

type traffic struct {
	Connections []struct {
		Count    int
		Received int `json:"received_bytes"`
	}
}

func TestNetworkRecordsGoToTheCommandThatWasRunning(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "curl")
	serve := func() string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "served") }))
		t.Cleanup(server.Close)
		address, _ := url.Parse(server.URL)
		return "localhost:" + address.Port()
	}
	allowed, refused := serve(), serve()
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := start(t, c, "--allow-host", allowed)
		const rounds = 5
		for range rounds {
			r := s.result("curl", "-sf", "--noproxy", "", refused)
			if len(r.Denials) != 1 || r.Denials[0].What != refused || r.Denials[0].Count != 1 {
				t.Errorf("refused: %v", r)
			}
			r = s.result("curl", "-s", allowed)
			seen := harness.Decode[traffic](t, r.Text).Connections
			if r.Stdout != "served" || len(r.Denials) > 0 || len(seen) != 1 || seen[0].Count != 1 || seen[0].Received == 0 {
				t.Errorf("allowed: %v", r)
			}
		}
		if r := c.Ctl("session", "stop", "--json", s.id).Run().Result(); len(r.Denials) != 1 || r.Denials[0].Count != rounds {
			t.Errorf("the session: %v", r)
		}
	})
}

// The server keeps the connection open, so the gateway is still in a burst when the command ends.
func TestACommandsResultCountsAllOfALargeDownload(t *testing.T) {
	harness.Need(t, "curl")
	const size = 4 << 20
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(size))
		_, _ = w.Write(make([]byte, size))
		_ = http.NewResponseController(w).Flush()
		<-t.Context().Done()
	}))
	t.Cleanup(server.Close)
	address, _ := url.Parse(server.URL)
	allowed := "localhost:" + address.Port()
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		r := start(t, c, "--allow-host", allowed).result("curl", "-s", "-o", "/dev/null", allowed)
		if seen := harness.Decode[traffic](t, r.Text).Connections; len(seen) != 1 || seen[0].Received < size {
			t.Errorf("want at least %d bytes received: %v", size, r)
		}
	})
}
