package released

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jail/jail/integration/internal/harness"
)

// A session may outlive an upgrade, so any release must be able to list and stop the sessions of
// any other. A message is its length in four little-endian bytes, and then its fields in order,
// each a varint length and the bytes. A greeting has a version and a purpose. A welcome has an
// error and JSON.
const (
	describeGreeting = "\x0f\x00\x00\x00" + "\x050.1.0" + "\x08describe"
	stopGreeting     = "\x0b\x00\x00\x00" + "\x050.1.0" + "\x04stop"
	// No release has this version.
	foreignDescribeGreeting = "\x0f\x00\x00\x00" + "\x050.0.0" + "\x08describe"
	foreignRunGreeting      = "\x0a\x00\x00\x00" + "\x050.0.0" + "\x03run"

	// sessionID is the session whose welcomes are among the fixtures.
	sessionID = "3e8a2f6701d9d7f4"
)

// receive reads a message of two fields. Later releases may add more.
func receive(conn net.Conn) (fields [2]string, err error) {
	var size uint32
	if err := binary.Read(conn, binary.LittleEndian, &size); err != nil {
		return fields, err
	}
	body, err := io.ReadAll(io.LimitReader(conn, int64(size)))
	for i := range fields {
		length, n := binary.Uvarint(body)
		if n <= 0 || length > uint64(len(body)-n) {
			return fields, fmt.Errorf("field %d is malformed in %q", i, body)
		}
		fields[i], body = string(body[n:n+int(length)]), body[n+int(length):]
	}
	return fields, err
}

// socketIn names a socket in few enough bytes for sun_path, however long its folder's path is.
func socketIn(t *testing.T, c *harness.Caller, folder, id string) string {
	dir, err := os.Open(folder)
	c.Check(err)
	t.Cleanup(func() { dir.Close() })
	return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), id)
}

func TestSessionAnswersTheReleasedClient(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	id := strings.TrimSpace(c.Ctl("session", "start", "--idle", "5m").Run().WantCode(0).Stdout)
	socket := socketIn(t, c, c.JailHome+"/sessions", id)
	greet := func(greeting string) (refusal, answer string) {
		t.Helper()
		conn, err := net.Dial("unix", socket)
		c.Check(err)
		defer conn.Close()
		c.Check(conn.SetDeadline(time.Now().Add(harness.Patience())))
		_, err = io.WriteString(conn, greeting)
		c.Check(err)
		welcome, err := receive(conn)
		c.Check(err)
		return welcome[0], welcome[1]
	}
	c.Jail("--session", id, "true").Run().Want(0, "")

	type info struct {
		ID        string
		Commands  int
		IdleLimit float64 `json:"idle_limit_ms"`
	}
	for _, greeting := range []string{describeGreeting, foreignDescribeGreeting} {
		refusal, answer := greet(greeting)
		wantEqual(t, "the refusal to describe", refusal, "")
		wantEqual(t, "the description", harness.Decode[info](t, answer), info{id, 1, 300_000})
	}
	if refusal, answer := greet(foreignRunGreeting); !strings.Contains(refusal, "version") || answer != "" {
		t.Errorf("another version's command got the error %q and the answer %q", refusal, answer)
	}
	refusal, answer := greet(stopGreeting)
	wantEqual(t, "the refusal to stop", refusal, "")
	result := harness.ParseResult(t, answer)
	wantEqual(t, "the result", []string{result.ID, result.Status}, []string{id, "exited"})
	c.WantNoProcesses()
}

func TestClientUnderstandsTheReleasedSession(t *testing.T) {
	t.Parallel()
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			c := harness.Self(t) // each end refuses a peer with another uid
			listener, err := net.Listen("unix", socketIn(t, c, c.Mkdir(layout(c).runtime+"/sessions"), sessionID))
			c.Check(err)
			defer listener.Close()
			ask := func(purpose string, args ...string) harness.Output {
				t.Helper()
				client := c.Ctl(args...).Start()
				deadline := time.Now().Add(harness.Patience())
				c.Check(listener.(*net.UnixListener).SetDeadline(deadline))
				conn, err := listener.Accept()
				c.Check(err)
				defer conn.Close()
				c.Check(conn.SetDeadline(deadline))
				greeting, err := receive(conn)
				c.Check(err)
				wantEqual(t, "the purpose", greeting[1], purpose)
				welcome, err := os.ReadFile(fixtures + "/welcome-" + purpose)
				c.Check(err)
				_, err = conn.Write(welcome)
				c.Check(err)
				return client.Wait().WantCode(0).WantQuiet()
			}
			ask("describe", "session", "ls", "--json").WantStdout(`"id":"`+sessionID+`"`, `"commands":1`, `"idle_limit_ms":300000`)
			ask("stop", "session", "stop", "--json", sessionID).WantStdout(`"id":"`+sessionID+`"`, `"status":"exited"`)
		})
	}
}
