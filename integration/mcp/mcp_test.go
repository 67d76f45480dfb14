package mcp

import (
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jail/jail/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// installClient returns a folder, readable by all, that holds the pinned TypeScript client.
func installClient(t *testing.T) string {
	harness.Long(t)
	harness.Need(t, "python3", "/usr/lib/python3/dist-packages/matplotlib")
	home := harness.InstallNPM(t, "testdata", "")
	if out, err := exec.Command("install", "-m", "644", "testdata/client.mjs", home).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return home
}

// listen starts a server on loopback, and returns its URL and token.
func listen(c *harness.Caller, args ...string) (server *harness.Background, url, token string) {
	server = c.Ctl(append([]string{"mcp", "--listen", "0"}, args...)...).Start()
	said := server.Await("/mcp\n").Stderr
	if found := regexp.MustCompile(`token is (\w+)`).FindStringSubmatch(said); found != nil {
		token = found[1]
	}
	return server, regexp.MustCompile(`http://127\.0\.0\.1:\d+/mcp`).FindString(said), token
}

func TestTheTypeScriptClientDrivesEveryTool(t *testing.T) {
	t.Parallel()
	home := installClient(t)
	// The plots take seconds, and a transport is the same for every user, so each has one.
	for transport, caller := range map[string]func(*testing.T) *harness.Caller{"stdio": harness.User, "http": harness.Self} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			c := caller(t)
			c.WriteFile("project/old", "old\n")
			c.WriteFile("canary", "on the host\n")
			c.Setenv("CLIENT_HOME", home)
			flags := []string{"--cow", "project:/project", "--keep", "-m", "512M", "-t", "5m"}
			client := func(args ...string) {
				c.Command("node", append([]string{home + "/client.mjs", transport}, args...)...).Run().WantCode(0)
			}
			if transport == "stdio" {
				client(append([]string{harness.Binary(t, "jailctl")}, flags...)...)
			} else {
				server, url, token := listen(c, flags...)
				client(url, token)
				server.Signal(syscall.SIGTERM)
				server.Wait().WantCode(0).WantStderr("jailctl apply")
			}
			c.Shell(`ls project; $JCTL apply last >/dev/null; cat project/last`).WantLines("old\nlast")
		})
	}
}

func TestHTTPNeedsTheTokenAndAKnownOrigin(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	c.Setenv("JAIL_MCP_TOKEN", "canary")
	_, url, _ := listen(c, "--allow-origin", "https://good.example")
	for _, test := range []struct {
		authorization, origin string
		want                  int
	}{
		{"", "", 401}, {"Bearer ", "", 401}, {"Bearer canar", "", 401}, {"Basic canary", "", 401},
		{"Bearer canary", "https://other.example", 403}, {"Bearer canary", "null", 403},
		{"Bearer canary", "", 200}, {"Bearer canary", "https://good.example", 200},
	} {
		request, err := http.NewRequest(http.MethodPost, url, strings.NewReader(
			`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}`))
		c.Check(err)
		request.Header = http.Header{
			"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
			"Authorization": {test.authorization}, "Origin": {test.origin},
		}
		response, err := http.DefaultClient.Do(request)
		c.Check(err)
		if response.Body.Close(); response.StatusCode != test.want {
			t.Errorf("%+v: got %s", test, response.Status)
		}
		request.Method, request.Body, request.ContentLength = http.MethodOptions, nil, 0
		response, err = http.DefaultClient.Do(request)
		c.Check(err)
		response.Body.Close()
		if allowed := response.StatusCode == http.StatusNoContent && response.Header.Get("Access-Control-Allow-Origin") == test.origin; allowed != (test.origin == "https://good.example") {
			t.Errorf("%+v: the preflight got %s %v", test, response.Status, response.Header)
		}
	}
}

type bearer string

func (b bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	request.Header.Set("Authorization", "Bearer "+string(b))
	return http.DefaultTransport.RoundTrip(request)
}

// The Go client also tries the newest protocol, which has no sessions.
func TestTheOperatorsLimitsBoundEachCall(t *testing.T) {
	t.Parallel()
	harness.Long(t)
	harness.Need(t, "python3")
	c := harness.Self(t)
	server, url, token := listen(c, "-t", "4s", "--max-output", "100K")
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(),
		&sdk.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: bearer(token)}}, nil)
	c.Check(err)
	for _, test := range [][3]string{
		{"python", "x = 7", "no output"},
		{"shell", "sleep 300", "time limit of 4s"},
		{"python", "x * 6", "42"},
		{"python", "import asyncio\nwhile True:\n  x += 1\n  await asyncio.sleep(.01)", "time limit"},
		{"python", "before = x\nawait asyncio.sleep(.1)\nf'grew {x - before}.'", "grew 0."},
		{"shell", "head -c 1M /dev/zero; sleep 300", "output limit of 100K"},
		{"python", "import signal, time\nsignal.signal(2, signal.SIG_IGN)\nprint('x' * 200000)\ntime.sleep(300)", "output limit of 100K"},
		{"python", "x", "NameError"},
	} {
		// On a busy machine any call may run out of time, above all one that starts Python.
		var text string
		harness.Eventually(t, "a call that is in time", func() bool {
			result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: "run_code",
				Arguments: map[string]any{"language": test[0], "code": test[1], "timeout": 3600}})
			c.Check(err)
			text = result.Content[0].(*sdk.TextContent).Text
			return strings.Contains(text, test[2]) || !strings.Contains(text, "time limit")
		})
		if !strings.Contains(text, test[2]) {
			t.Errorf("%s: want %q, got %q", test[1], test[2], text[max(len(text)-500, 0):])
		}
	}
	c.Check(session.Close())
	harness.Eventually(t, "the sandbox to end with its client", func() bool {
		processes := c.Processes()
		return len(processes) == 1 && processes[0].Pid == server.Pid
	})
}

func TestABadPolicyIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	harness.Self(t).Ctl("mcp", "--ro", "absent").Run().Want(125, "").WantStderr("absent")
	harness.Self(t).Ctl("mcp", "--listen", "0", "--out", "o").Run().Want(125, "").WantStderr("--out")
	harness.Self(t).Ctl("mcp", "--scan").Run().Want(125, "").WantStderr("--scan")
	harness.Self(t).Ctl("session", "start", "--scan").Run().Want(125, "").WantStderr("--scan")
}
