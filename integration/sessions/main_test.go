// Package sessions tests lasting sandboxes, through the programs and the library.
package sessions

import (
	"os"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/nsjail"
)

func TestMain(m *testing.M) {
	nsjail.Init()
	if os.Getenv(asCaller) != "" {
		os.Exit(m.Run())
	}
	harness.Main(m)
}

// A session is a lasting sandbox that is stopped when the test ends. Scripts
// find its ID in $S.
type session struct {
	*harness.Caller
	id string
}

func start(t *testing.T, c *harness.Caller, flags ...string) session {
	t.Helper()
	out := c.Ctl(append([]string{"session", "start"}, flags...)...).Run().WantCode(0)
	if out.Code != 0 {
		t.FailNow()
	}
	s := session{c, strings.TrimSpace(out.Stdout)}
	c.Setenv("S", s.id)
	t.Cleanup(func() { c.Ctl("session", "stop", s.id).Run() })
	return s
}

func (s session) jail(args ...string) *harness.Cmd {
	return s.Jail(append([]string{"--session", s.id}, args...)...)
}

func (s session) sh(script string) harness.Output { return s.jail("sh", "-c", script).Run() }

func (s session) result(args ...string) harness.Result {
	return s.jail(append([]string{"--json"}, args...)...).Run().Result()
}

// sleeping counts the session's processes whose arguments are sleep and seconds.
func (s session) sleeping(seconds string) (count int) {
	for _, p := range s.Processes() {
		if strings.Join(p.Args, " ") == "sleep "+seconds {
			count++
		}
	}
	return count
}

type listed struct {
	ID                     string
	Pid, Commands, Running int
}

func (s session) listed(t *testing.T) listed {
	return harness.Decode[listed](t, s.Ctl("session", "ls", "--json").Run().WantCode(0).Stdout)
}
