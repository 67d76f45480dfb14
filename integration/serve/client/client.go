// Package client speaks to a jailctl serve of its own, for tests that send what no SDK would, or send a great deal.
package client

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

type Object = map[string]any

// A Server is a jailctl serve on a free port of the loopback.
type Server struct {
	*harness.Background
	URL, Key string
	HTTP     *http.Client

	t *testing.T
}

// Start returns once the server listens. It is killed when the test ends.
func Start(t *testing.T, c *harness.Caller, flags ...string) *Server {
	t.Helper()
	s := &Server{Background: c.Ctl(append([]string{"serve", "--listen", "0"}, flags...)...).Start(), t: t,
		HTTP: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}, Timeout: harness.Patience()}}
	t.Cleanup(s.HTTP.CloseIdleConnections)
	var second string
	out := s.Await("E2B_API_KEY=")
	if _, err := fmt.Sscanf(out.Stdout, "export E2B_API_URL=%s\nexport E2B_SANDBOX_URL=%s\nexport E2B_API_KEY=%s\n", &s.URL, &second, &s.Key); err != nil || second != s.URL {
		t.Fatalf("want three exports: %v\n%v", err, out)
	}
	return s
}

// A Reply has been read to its end. Status is 0 if there was none, and Body is then the error.
type Reply struct {
	Status int
	Header http.Header
	Body   string

	t *testing.T
}

// Want checks the status, and that the body has every part.
func (r Reply) Want(status int, parts ...string) Reply {
	r.t.Helper()
	for _, part := range append(parts, "") {
		if r.Status != status || !strings.Contains(r.Body, part) {
			r.t.Errorf("want %d and %q, got %d and %.600q", status, parts, r.Status, r.Body)
			break
		}
	}
	return r
}

// Open sends "METHOD PATH", with headers as names and values in turn. A body that is no string or reader goes as JSON.
func (s *Server) Open(line string, body any, headers ...string) (*http.Response, error) {
	content, isReader := body.(io.Reader)
	if text, is := body.(string); is {
		content = strings.NewReader(text)
	} else if body != nil && !isReader {
		text, _ := json.Marshal(body)
		content = bytes.NewReader(text)
	}
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequest(method, s.URL+path, content)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	return s.HTTP.Do(request)
}

// Send is [Server.Open], and reads the reply.
func (s *Server) Send(line string, body any, headers ...string) Reply {
	response, err := s.Open(line, body, headers...)
	if err != nil {
		return Reply{Body: err.Error(), t: s.t}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return Reply{Body: err.Error(), t: s.t}
	}
	return Reply{response.StatusCode, response.Header, string(text), s.t}
}

// Control is [Server.Send] with the key.
func (s *Server) Control(line string, body any, headers ...string) Reply {
	return s.Send(line, body, append([]string{"X-API-Key", s.Key}, headers...)...)
}

// A Sandbox is the handle that creating one gave.
type Sandbox struct {
	ID           string `json:"sandboxID"`
	Token        string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`

	server *Server
}

func (s *Server) Create(request Object) Sandbox {
	s.t.Helper()
	b := Sandbox{server: s}
	if err := json.Unmarshal([]byte(s.Control("POST /v2/sandboxes", request).Want(http.StatusCreated).Body), &b); err != nil {
		s.t.Error(err)
	}
	return b
}

func (b Sandbox) Kill() {
	b.server.t.Helper()
	b.server.Control("DELETE /sandboxes/"+b.ID, nil).Want(http.StatusNoContent)
}

// Headers address a call on commands or files. Those in more win.
func (b Sandbox) Headers(more ...string) []string {
	return append([]string{"E2b-Sandbox-Id", b.ID, "E2b-Sandbox-Port", "49983", "X-Access-Token", b.Token}, more...)
}

// Send is [Server.Send] with [Sandbox.Headers].
func (b Sandbox) Send(line string, body any, headers ...string) Reply {
	return b.server.Send(line, body, b.Headers(headers...)...)
}

// StreamType is the Content-Type of a request in frames.
const StreamType = "application/connect+json"

// Frame makes one frame of a stream.
func Frame(message any) string {
	text, _ := json.Marshal(message)
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(text)))) + string(text)
}

// Shell is the request that starts a script.
func Shell(script string) Object {
	return Object{"process": Object{"cmd": "/bin/sh", "args": []string{"-c", script}}, "stdin": false}
}

// Start runs a command to its end. The reply's Body is its output, and then the JSON of its end event and of the last frame.
func (b Sandbox) Start(request Object) Reply {
	r := b.Send("POST /process.Process/Start", Frame(request), "Content-Type", StreamType)
	if r.Status != http.StatusOK {
		return r
	}
	var text []byte
	for rest := []byte(r.Body); len(rest) > 0; {
		end := 5 + binary.BigEndian.Uint32(rest[1:])
		var frame struct {
			Event struct {
				Data struct{ Stdout, Stderr []byte }
				End  json.RawMessage
			}
		}
		if err := json.Unmarshal(rest[5:end], &frame); err != nil || rest[0] != 0 {
			text = append(text, rest[5:end]...)
		}
		text = append(append(append(text, frame.Event.Data.Stdout...), frame.Event.Data.Stderr...), frame.Event.End...)
		rest = rest[end:]
	}
	r.Body = string(text)
	return r
}

// Prints checks that a script succeeds, and that its output is just this.
func (b Sandbox) Prints(script, output string) {
	b.server.t.Helper()
	if r := b.Start(Shell(script)); !strings.HasPrefix(r.Body, output+`{"exitCode":0,`) {
		b.server.t.Errorf("%s: want %.600q, got %d and %.600q", script, output, r.Status, r.Body)
	}
}
