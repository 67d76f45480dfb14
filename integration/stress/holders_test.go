package stress

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jail/jail/integration/internal/harness"
)

// A holder is a process that holds a sandbox, and the way to edit through it.
// Each step reports whether it was acknowledged, which it is not after a kill.
type holder struct {
	process *os.Process
	ready   func() bool
	edit    func(edit) bool
	// end asks it to store the changes, and wait reports whether a kill came first.
	end  func()
	wait func() (killed bool)
	// doomed is set just before the kill.
	doomed *atomic.Bool
}

var holders = []struct {
	name  string
	start func(t *testing.T, c *harness.Caller, flags []string) holder
}{{"jail", startJail}, {"session", startSession}, {"mcp", startServer}}

// straggler outlasts the wait for leftovers, and no more.
const straggler = "setsid sleep 300 </dev/null >/dev/null 2>&1 &"

// A dialogue is a started command, with pipes to its stdin and from its stdout.
type dialogue struct {
	*harness.Background
	process  *os.Process
	to, from *os.File
}

func converse(c *harness.Caller, cmd *harness.Cmd) dialogue {
	stdin, to := c.Pipe()
	from, stdout := c.Pipe()
	defer stdin.Close()
	defer stdout.Close()
	c.Check(from.SetReadDeadline(time.Now().Add(harness.Patience())))
	cmd.Stdin, cmd.Stdout = stdin, stdout
	started := cmd.Start()
	return dialogue{started, cmd.Process, to, from}
}

func (d dialogue) hangUp() { d.to.Close() }

func (d dialogue) finish() harness.Output {
	defer d.from.Close()
	d.hangUp()
	return d.Wait()
}

func (d dialogue) killed() bool {
	out := d.finish()
	if out.Code == 128+int(syscall.SIGKILL) {
		return true
	}
	out.WantCode(0)
	return false
}

// shell has a shell run one line, and waits for its status. A line may fail in any way once the holder is
// doomed: a rename that waits for the holder's answer gets ENOSYS from its death, before PID 1 hears of that.
func (d dialogue) shell(t *testing.T, doomed *atomic.Bool, script string) bool {
	fmt.Fprintf(d.to, "%s\necho $?\n", script)
	status, err := bufio.NewReader(d.from).ReadString('\n')
	if err == nil && status != "0\n" && !doomed.Load() {
		t.Errorf("%s: status %s", script, status)
	}
	return status == "0\n"
}

func startJail(t *testing.T, c *harness.Caller, flags []string) holder {
	jail, doomed := converse(c, c.Jail(append(flags, "sh")...)), new(atomic.Bool)
	return holder{
		process: jail.process,
		doomed:  doomed,
		ready:   func() bool { return jail.shell(t, doomed, straggler) },
		edit:    func(e edit) bool { return jail.shell(t, doomed, e.script) },
		end:     jail.hangUp,
		wait:    jail.killed,
	}
}

func startSession(t *testing.T, c *harness.Caller, flags []string) holder {
	starter := c.Ctl(append([]string{"session", "start"}, flags...)...).Start()
	var process *os.Process
	depth := len(harness.Process{Pid: os.Getpid()}.Status("NSpid"))
	harness.Eventually(t, "the session's process", func() bool {
		for _, p := range c.Processes() {
			// PID 1 has the same arguments until it executes, but is in a pid namespace of its own.
			if slices.Contains(p.Args, "internal") && p.Args[len(p.Args)-1] == "session" && len(p.Status("NSpid")) == depth {
				process, _ = os.FindProcess(p.Pid) // a pidfd, and the process lives until it is stopped
			}
		}
		return process != nil
	})
	var id string
	var client dialogue
	var stopper *harness.Background
	doomed := new(atomic.Bool)
	return holder{
		process: process,
		doomed:  doomed,
		ready: func() bool {
			if id = strings.TrimSpace(starter.Wait().Stdout); id == "" {
				return false
			}
			client = converse(c, c.Jail("--session", id, "sh"))
			return client.shell(t, doomed, straggler)
		},
		edit: func(e edit) bool { return client.shell(t, doomed, e.script) },
		end:  func() { stopper = c.Ctl("session", "stop", id).Start() },
		wait: func() bool {
			killed := stopper == nil || stopper.Wait().Code != 0
			if id != "" {
				client.finish()
			}
			return killed
		},
	}
}

func startServer(t *testing.T, c *harness.Caller, flags []string) holder {
	server := converse(c, c.Ctl(append([]string{"mcp"}, flags...)...))
	var session *sdk.ClientSession
	doomed := new(atomic.Bool)
	call := func(tool string, arguments map[string]any) bool {
		result, err := session.CallTool(context.Background(), &sdk.CallToolParams{Name: tool, Arguments: arguments})
		if err == nil && result.IsError && !doomed.Load() {
			t.Errorf("%s: %s", tool, result.Content[0].(*sdk.TextContent).Text)
		}
		return err == nil && !result.IsError
	}
	return holder{
		process: server.process,
		doomed:  doomed,
		ready: func() bool {
			var err error
			session, err = sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(context.Background(),
				&sdk.IOTransport{Reader: server.from, Writer: server.to}, nil)
			return err == nil && call("run_command", map[string]any{"command": straggler})
		},
		edit: func(e edit) bool {
			if e.writes != "" {
				return call("write_file", map[string]any{"path": e.writes, "content": e.after[e.writes]})
			}
			return call("run_command", map[string]any{"command": e.script})
		},
		end:  server.hangUp,
		wait: server.killed,
	}
}
