package levels

import (
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/serve/client"
)

// linuxScenarios are for the levels that have sessions and a network, which wasm lacks.
var linuxScenarios = []scenario{
	{"allowed host", allowedHost},
	{"secret", secret},
	{"published port", publishedPort},
	{"terminal", terminal},
	{"session", session},
	{"session's network", sessionNetwork},
	{"killed session", killedSession},
	{"batch", batch},
	{"mcp", mcp},
	{"serve", serve},
}

// echo starts a server on the loopback that answers with the request's body, or else "hello", and sets $PORT.
func echo(t *testing.T, l level) (port string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if len(body) == 0 {
			body = []byte("hello\n")
		}
		_, _ = w.Write(body)
	}))
	t.Cleanup(server.Close)
	port = strconv.Itoa(server.Listener.Addr().(*net.TCPAddr).Port)
	l.Setenv("PORT", port)
	return port
}

func allowedHost(t *testing.T, l level) {
	harness.Need(t, "curl")
	port := echo(t, l)
	// The program does not wait for this listener, so what it sends last must be delivered after its end.
	sink, err := net.Listen("tcp", "127.0.0.1:0")
	l.Check(err)
	defer sink.Close()
	r := l.json("--allow-host", "api.test:"+port, "--add-host", "api.test:127.0.0.1", "--allow-host", sink.Addr().String(), "--env", "PORT", "sh", "-c", `
		curl -sS http://api.test:$PORT/
		head -c 2000000 /dev/urandom >data
		curl -sS --noproxy '*' --data-binary @data http://api.test:$PORT/ | cmp - data && echo same
		curl -sf --noproxy '*' http://other.test:$PORT/ || echo unknown
		exec `+probePath+` send `+sink.Addr().String())
	if r.Stdout != "hello\nsame\nunknown\n" || r.ExitCode != 0 || !strings.Contains(r.Text, `"host":"api.test"`) || !strings.Contains(r.Text, `"what":"other.test`) {
		t.Fatalf("got %v", r)
	}
	conn, err := sink.Accept()
	l.Check(err)
	defer conn.Close()
	if sent, _ := io.ReadAll(conn); string(sent) != "last words" {
		t.Errorf("the listener got %q", sent)
	}
}

func secret(t *testing.T, l level) {
	harness.Need(t, "curl")
	const key = "made-up-key-0123456789abcdef"
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, r.Header.Get("X-Key") == key)
	}))
	defer api.Close()
	l.Setenv("SSL_CERT_FILE", l.WriteFile(l.Home+"/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw}))))
	l.Setenv("KEY", key)
	r := l.json("--secret", "KEY@"+api.Listener.Addr().String(), "sh", "-c", `curl -sS -H "X-Key: $KEY" `+api.URL+`; echo $KEY; cat /proc/*/environ 2>/dev/null`)
	if !strings.HasPrefix(r.Stdout, "true\n") || !strings.Contains(r.Stdout, "KEY=") || strings.Contains(r.Text, key) {
		t.Errorf("got %v", r)
	}
}

func publishedPort(t *testing.T, l level) {
	port := harness.FreePort(t)
	running := l.jail("--publish", port+":8000", probePath, "answer", "127.0.0.1:8000").Start()
	running.Await("ready")
	conn, err := net.Dial("tcp", "127.0.0.1:"+port)
	l.Check(err)
	defer conn.Close()
	fmt.Fprint(conn, "ping")
	l.Check(conn.(*net.TCPConn).CloseWrite())
	if answer, _ := io.ReadAll(conn); string(answer) != "PING" {
		t.Errorf("the program answered %q", answer)
	}
	running.Wait().WantCode(0)
}

// terminal has a network, without which gVisor shows a terminal as plain streams.
func terminal(t *testing.T, l level) {
	harness.Need(t, "script")
	// A program that stops itself at a terminal is continued, since nobody else could do it.
	l.Setenv("SCRIPT", `trap 'exit 5' INT; kill -STOP $$; test -t 0 && stty size; read -r line; trap 'echo continued' CONT; echo "got $line"; while :; do read -r _; done`)
	cmd := l.Command("script", "-qec", `stty rows 31 cols 91; exec $L --allow-host 127.0.0.1:9 sh -c "$SCRIPT"`, "/dev/null")
	keys, keyboard := l.Pipe()
	cmd.Stdin = keys
	running := cmd.Start()
	running.Await("31 91")
	fmt.Fprint(keyboard, "typed\r")
	running.Await("got typed")
	fmt.Fprint(keyboard, "\x1a")
	running.Await("continued")
	fmt.Fprint(keyboard, "\x03")
	running.Wait().WantCode(5)
}

// startSession sets $S to jail in a new session.
func (l level) startSession(t *testing.T, flags ...string) (id string) {
	id = strings.TrimSpace(l.Ctl(slices.Concat([]string{"session", "start"}, l.flags, flags)...).Run().WantCode(0).Stdout)
	l.Setenv("ID", id)
	l.Setenv("S", harness.Binary(t, "jail")+" --session "+id)
	return id
}

func session(t *testing.T, l level) {
	l.WriteFile("project/f", "old\n")
	id := l.startSession(t, "--cow", "project:/project", "--keep")
	in := func(args ...string) harness.Result { return l.JSON(append([]string{"--session", id}, args...)...) }
	l.Shell(`
		$S sh -c 'echo kept >/tmp/f; mkfifo /tmp/go /tmp/done; (read -r word </tmp/go; echo $word >/tmp/done) >/dev/null 2>&1 &'
		$S sh -c 'cat /tmp/f; echo alive >/tmp/go; cat /tmp/done' | is kept alive
		exits 7 $S $P exit 7
		exits 127 $S no-such-program
		head -c 1000000 /dev/urandom >data
		cat data | $S $P cat | cmp - data
		$S $P both 2>&1 | grep -v ^jail: | is 'out 0' 'err 0' 'out 1' 'err 1' 'out 2' 'err 2'`)
	l.Shell(`
		echo once | $S sh -c 'exec 3<&0; (read -r _ </tmp/go; cat <&3 >/tmp/done) >/dev/null 2>&1 & sleep 0.2'
		$S sh -c 'echo >/tmp/go; cat /tmp/done' | is once`)
	l.Shell(`
		$JCTL session cp data $ID:/tmp/data
		$JCTL session cp $ID:/tmp/data back
		cmp data back
		$S $P write /project/f new`)

	// A command that is killed takes its own processes, even in another Unix session, and no other's.
	in("sh", "-c", "sleep 600 & echo $! >/tmp/other")
	running := l.Jail("--session", id, "--result", "result", "sh", "-c", "setsid sleep 600 & echo $! >/tmp/own; exec 3>/project/cut; echo half >&3; echo ready; wait").Start()
	running.Await("ready")
	running.Signal(syscall.SIGKILL)
	running.Wait()
	harness.Eventually(t, "its process to end", func() bool { return in("sh", "-c", "test -e /proc/$(cat /tmp/own)").ExitCode == 1 })
	wantEnding(t, in("sh", "-c", "test -e /proc/$(cat /tmp/other)"), "exited", 0)

	wantEnding(t, in("-t", "500ms", probePath, "sleep"), "timeout", 124, "timeout")
	wantEnding(t, in("--cpu-time", "400ms", probePath, "spin"), "cpu_time", 124, "cpu_time")
	if lower := l.Jail("--session", id, "--pids", "9", "true").Run(); l.name == "native" {
		lower.WantCode(0)
	} else {
		lower.WantRefusal("--pids", "when the session starts")
	}

	if r := harness.ParseResult(t, l.Ctl("session", "stop", "--json", id).Run().WantCode(0).Stdout); r.Status != "exited" || r.ExitCode != 0 {
		t.Errorf("the session ended with %v", r)
	}
	l.WantNoProcesses()
	l.Ctl("apply", id).Run().WantStderr("held back")
	if l.ReadFile("project/f") != "new\n" || l.Exists("project/cut") {
		t.Errorf("want the finished edit applied, and the killed command's file held back")
	}
}

func sessionNetwork(t *testing.T, l level) {
	harness.Need(t, "curl")
	echo(t, l)
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "secure") }))
	defer api.Close()
	l.Setenv("SSL_CERT_FILE", l.WriteFile(l.Home+"/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw}))))
	l.Setenv("API", api.URL)
	id := l.startSession(t, "--disk", "16M")
	if r := l.JSON("--session", id, probePath, "fill", "20"); r.ExitCode != 1 || !slices.Contains(r.LimitsHit, "disk") || r.Layers.Isolation != l.name {
		t.Errorf("got %v", r)
	}
	l.Shell(`
		$S rm /tmp/fill
		exits 6 $S curl -s http://api.test:$PORT/ 2>said
		grep -q 'allow-host api.test' said
		$S sh -c 'cat /etc/ssl/certs/ca-certificates.crt >/dev/null' # so that a guest has it cached
		$JCTL session allow $ID --allow-host api.test:$PORT --add-host api.test:127.0.0.1 --allow-url "GET $API/open"
		$S curl -sS --noproxy '*' http://api.test:$PORT/ $API/open | is hello secure
		exits 22 $S curl -sf $API/shut
		$JCTL session stop $ID`)
}

func killedSession(t *testing.T, l level) {
	id := l.startSession(t)
	running := l.Jail("--session", id, probePath, "sleep").Start()
	running.Await("ready")
	for _, p := range l.Processes() {
		if slices.Contains(p.Args, "internal") && p.Args[len(p.Args)-1] == "session" {
			l.Check(syscall.Kill(p.Pid, syscall.SIGKILL))
		}
	}
	running.Wait().WantCode(125).WantStderr("the session has ended")
	l.WantNoProcesses()
	l.Jail("true").Run().WantCode(0) // which sweeps the cgroup
}

func batch(_ *testing.T, l level) {
	jobs := `{"id": "a", "argv": ["` + probePath + `", "cat"], "stdin": "in"}` + "\n" + `{"id": "b", "argv": ["cat", "f"], "files": {"f": "file"}}`
	l.Ctl(append([]string{"batch"}, l.flags...)...).Input(jobs).Run().WantCode(0).WantStdout(`"stdout":"in"`, `"stdout":"file"`, `"isolation":"`+l.name+`"`)
}

func mcp(t *testing.T, l level) {
	cmd := l.Ctl(append([]string{"mcp"}, l.flags...)...)
	stdin, requests := l.Pipe()
	replies, stdout := l.Pipe()
	cmd.Stdin, cmd.Stdout = stdin, stdout
	server := cmd.Start()
	stdin.Close()
	stdout.Close()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), &sdk.IOTransport{Reader: replies, Writer: requests}, nil)
	l.Check(err)
	for _, call := range []struct {
		tool      string
		arguments map[string]any
		want      string
	}{
		{"write_file", map[string]any{"path": "f", "content": "written"}, ""},
		{"run_command", map[string]any{"command": "cat f; echo ' and run' >>f"}, "written"},
		{"read_file", map[string]any{"path": "f"}, "written and run"},
		{"run_code", map[string]any{"language": "bash", "code": "n=41"}, ""},
		{"run_code", map[string]any{"language": "bash", "code": "echo $((n + 1))"}, "42"},
	} {
		result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: call.tool, Arguments: call.arguments})
		l.Check(err)
		if text := result.Content[0].(*sdk.TextContent).Text; result.IsError || !strings.Contains(text, call.want) {
			t.Errorf("%s: want %q, got %q", call.tool, call.want, text)
		}
	}
	requests.Close()
	server.Wait().WantCode(0)
	l.Ctl("log", "--json").Run().WantStdout(`"isolation":"` + l.name + `"`)
}

func serve(t *testing.T, l level) {
	s := client.Start(t, l.Caller, l.flags...)
	b := s.Create(nil)
	b.Prints("id -un; echo kept >/mine", "user\n")
	b.Send("POST /files?path=up", "uploaded", "Content-Type", "application/octet-stream").Want(http.StatusOK)
	b.Prints("cat up", "uploaded")
	b.Send("GET /files?path=/mine", nil).Want(http.StatusOK, "kept")
	b.Send("POST /process.Process/Start", client.Frame(client.Shell("id -u >/tmp/id")), "Content-Type", client.StreamType, "Authorization", "Basic cm9vdDo=").Want(http.StatusOK)
	b.Prints("cat /tmp/id", "0\n")

	b.Prints(probePath+" site 127.0.0.1:8000 >/tmp/site 2>&1 & until test -s /tmp/site; do sleep 0.1; done", "")
	b.Send("GET /", nil, "E2b-Sandbox-Port", "8000").Want(http.StatusOK, "a page")
	b.Send("GET /", nil, "E2b-Sandbox-Port", "8001").Want(http.StatusBadGateway)

	s.Control("POST /sandboxes/"+b.ID+"/pause", nil).Want(http.StatusNoContent)
	s.Control("POST /sandboxes/"+b.ID+"/connect", client.Object{"timeout": 300}).Want(http.StatusCreated)
	b.Send("GET /", nil, "E2b-Sandbox-Port", "8000").Want(http.StatusOK, "a page")

	s.Control("POST /sandboxes/"+b.ID+"/snapshots", client.Object{"name": "saved"}).Want(http.StatusCreated)
	b.Kill()
	again := s.Create(client.Object{"templateID": "saved"})
	again.Prints("cat /mine up", "kept\nuploaded")
	again.Kill()
}
