package files

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jail/jail/integration/internal/harness"
)

func TestAFileIsHeldBackWhenPID1IsKilled(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("p/src", "whole\n")
		// jail knows only the files that its last poll saw open. Nothing shows when it polls, so the
		// pause doubles until it spans one.
		pause := 250 * time.Millisecond
		harness.Eventually(t, "a run whose open file was seen", func() bool {
			running := c.Jail("--cow", "p:/p", "--keep", "sh", "-c", "echo done >/p/finished; exec 3>/p/src; printf half >&3; echo started; sleep 600").Start()
			running.Await("started")
			pause *= 2
			time.Sleep(pause)
			c.Check(syscall.Kill(c.Process("jail-init").Pid, syscall.SIGKILL))
			running.Wait().WantCode(125).WantStderr("PID 1 was ended by SIGKILL")
			c.WantNoProcesses()
			return strings.Contains(c.Ctl("diff", "last").Run().Stderr, "cut short")
		})
		c.Shell(`$JCTL apply last 2>&1 | count 'src.*cut.* short' | is 1; cat p/src p/finished | is whole done`)
	})
}
