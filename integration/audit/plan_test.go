package audit

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestPlanNamesTheHostGuard(t *testing.T) {
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		c.Jail("--without", "namespaces", "--plan", "true").Run().WantStdout("a guard against sockets")
	})
}
