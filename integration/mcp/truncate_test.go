package mcp

import (
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestTruncateLetsACallRunOn(t *testing.T) {
	harness.Need(t, "python3")
	agent := connect(t, harness.Self(t), "--max-output", "1K", "--truncate")
	python := fields{"language": "python", "code": "for i in range(1, 100001): print(i)"}
	for _, r := range []reply{agent.sh("seq 100000"), agent.call("run_code", python), agent.call("run_code", python)} {
		r.succeeds("1\n2\n", "[... 587871 bytes left out ...]", "99999\n100000\n")
		if r.Status != "exited" || !strings.Contains(r.all, `"limits_hit":["output"]`) {
			t.Errorf("got %s", r.all)
		}
	}
}
