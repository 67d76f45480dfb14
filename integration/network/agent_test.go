package network

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// The agent runs only inside the sandbox, where it can dial nothing but the mock.
func TestACodingAgentEditsAFileWithAKeyThatItNeverSees(t *testing.T) {
	agent := harness.InstallNPM(t, "testdata/agent", "--omit=optional") + "/node_modules/.bin/gemini"
	const host = "generativelanguage.googleapis.com"
	const key = "AIza" + "Sy-made-up-" + canary + "-0123456789abcdefg"
	c := harness.User(t)
	var standIn string
	var searched sync.Once
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Header.Get("X-Goog-Api-Key") != key {
			http.Error(w, "wrong key", http.StatusUnauthorized)
			return
		}
		part := `{"text": "Done, with ` + key + `."}`
		if !bytes.Contains(body, []byte("functionResponse")) {
			part = `{"text": "I have ` + key + `."}, {"functionCall": {"name": "write_file", "args": {"file_path": "/project/notes.txt", "content": "edited\n"}}}`
		} else {
			searched.Do(func() { standIn = searchSandbox(t, c) }) // the agent is waiting, and has been sent its key once
		}
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, `data: {"candidates": [{"content": {"role": "model", "parts": [%s]}, "finishReason": "STOP"}]}`+"\n\n", part)
	}, host)
	// As the caller's proxy, this takes every connection to the mock, so the gateway looks nothing up.
	c.Setenv("https_proxy", "http://127.0.0.1:"+serveTCP(t, func(client net.Conn) {
		_, _ = http.ReadRequest(bufio.NewReader(client))
		if server, err := net.Dial("tcp", "127.0.0.1:"+api.port); err == nil {
			defer server.Close()
			fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
			go func() { _, _ = io.Copy(client, server) }()
			_, _ = io.Copy(server, client)
		}
	}))
	c.Setenv("SSL_CERT_FILE", c.WriteFile(c.Home+"/ca.pem", api.cert))
	c.Setenv("GEMINI_API_KEY", key)
	c.WriteFile("project/notes.txt", "original\n")
	out := c.Bash(`$J --tool "$1" --cow project:/project -C /project --keep --secret GEMINI_API_KEY@$2 \
		gemini --skip-trust --yolo -m gemini-2.5-flash -p "Edit notes.txt"`, agent, host).Run().WantCode(0)
	searched.Do(func() { t.Errorf("the agent never reported its edit, after %q: %v", api.asked(), out) })
	if !strings.Contains(out.Stdout, "Done, with "+standIn) || strings.Contains(out.Stdout+out.Stderr, canary) {
		t.Errorf("want the stand-in %q, and not the key, in %v", standIn, out)
	}
	c.Shell(`is original <project/notes.txt; $JCTL apply last >/dev/null 2>&1; is edited <project/notes.txt; matches -rl CANARY "$JAIL_HOME" | is_empty`)
}

// searchSandbox looks for the canary in the sandbox's memory, which holds its variables, and in its writable
// files. It returns the stand-in, which it must find in memory too, or the search proves nothing.
func searchSandbox(t *testing.T, c *harness.Caller) (standIn string) {
	ours, _ := os.Readlink("/proc/self/ns/pid")
	var root string
	found := false
	for _, p := range c.Processes() {
		dir := fmt.Sprint("/proc/", p.Pid)
		if theirs, _ := os.Readlink(dir + "/ns/pid"); theirs == ours || theirs == "" {
			continue
		}
		if _, rest, has := strings.Cut("\x00"+p.Read("environ"), "\x00GEMINI_API_KEY="); has {
			standIn, _, _ = strings.Cut(rest, "\x00")
			root = dir + "/root"
		}
		memory, err := os.Open(dir + "/mem")
		if err != nil {
			continue // it has ended
		}
		for line := range strings.Lines(p.Read("maps")) {
			var from, to int64
			var mode string
			if _, err := fmt.Sscanf(line, "%x-%x %s", &from, &to, &mode); err != nil || !strings.HasPrefix(mode, "rw") {
				continue
			}
			data := make([]byte, to-from)
			_, _ = memory.ReadAt(data, from)
			found = found || standIn != "" && bytes.Contains(data, []byte(standIn))
			if bytes.Contains(data, []byte("made-up-"+canary)) {
				t.Errorf("the key is in the memory of %q", p.Read("cmdline"))
			}
		}
		memory.Close()
	}
	files := 0
	for _, top := range []string{"/project", "/home", "/tmp", "/sandbox", "/run", "/.trust"} {
		_ = filepath.WalkDir(root+top, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() && !strings.Contains(name, "/node_modules/") {
				if text, _ := os.ReadFile(name); bytes.Contains(text, []byte(canary)) {
					t.Errorf("the key is in %s", name)
				}
				files++
			}
			return nil
		})
	}
	if !found || files < 3 {
		t.Errorf("the search saw %d files, and found the stand-in %q in memory: %v", files, standIn, found)
	}
	return standIn
}
