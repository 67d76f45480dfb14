package integration

import (
	"strconv"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// The host can do to PID 1 what the program cannot, and so break its loop.
func TestAnErrorInPID1EndsTheSandbox(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		running := c.Jail("sh", "-c", "echo started; sleep 50").Start()
		running.Await("started")
		c.Command("prlimit", "--nofile=0:0", "--pid", strconv.Itoa(c.Process("jail-init").Pid)).Run().WantCode(0)
		running.Wait().WantCode(125).WantStderr("wait in PID 1")
	})
}
