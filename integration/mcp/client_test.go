package mcp

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jail/jail/integration/internal/harness"
)

type fields = map[string]any

// A client talks to a server of its own, on stdio.
type client struct {
	t       *testing.T
	server  *harness.Background
	process *os.Process
	stdin   io.Closer
	session *sdk.ClientSession
}

func connect(t *testing.T, c *harness.Caller, flags ...string) *client {
	t.Helper()
	cmd := c.Ctl(append([]string{"mcp"}, flags...)...)
	stdin, requests := c.Pipe()
	replies, stdout := c.Pipe()
	defer stdin.Close()
	defer stdout.Close()
	cmd.Stdin, cmd.Stdout = stdin, stdout
	server := cmd.Start()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), &sdk.IOTransport{Reader: replies, Writer: requests}, nil)
	if err != nil {
		t.Fatalf("%v\n%v", err, server.Wait())
	}
	return &client{t, server, cmd.Process, requests, session}
}

// A reply is a tool's result. all is the whole of it, as JSON.
type reply struct {
	Kept, Status, Stdout, Content, Job string
	NextLine                           int `json:"next_line"`
	NextOffset                         int `json:"next_offset"`
	Total                              int
	Omitted                            int `json:"changes_omitted"`
	Changes                            []harness.Change

	t         *testing.T
	failed    bool
	text, all string
}

func (c *client) call(tool string, arguments fields) reply {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), harness.Patience())
	defer cancel()
	result, err := c.session.CallTool(ctx, &sdk.CallToolParams{Name: tool, Arguments: arguments})
	if err != nil {
		c.t.Fatalf("%s: %v", tool, err)
	}
	structured, _ := json.Marshal(result.StructuredContent)
	all, _ := json.Marshal(result)
	r := harness.Decode[reply](c.t, string(structured))
	r.t, r.failed, r.text, r.all = c.t, result.IsError, result.Content[0].(*sdk.TextContent).Text, string(all)
	return r
}

func (c *client) sh(command string) reply {
	c.t.Helper()
	return c.call("run_command", fields{"command": command})
}

func (c *client) write(path, content string) reply {
	c.t.Helper()
	return c.call("write_file", fields{"path": path, "content": content})
}

func (r reply) want(failed bool, parts []string) reply {
	r.t.Helper()
	for _, part := range append(parts, "") {
		if r.failed != failed || !strings.Contains(r.text, part) {
			r.t.Errorf("want failure %v and %q, got %.2000s", failed, parts, r.all)
			break
		}
	}
	return r
}

// succeeds and fails check that the text has every part.
func (r reply) succeeds(parts ...string) reply { r.t.Helper(); return r.want(false, parts) }
func (r reply) fails(parts ...string) reply    { r.t.Helper(); return r.want(true, parts) }
