package guest

import (
	"slices"
	"testing"
	"time"

	"github.com/jail/jail/integration/internal/harness"
)

func TestSelftestUnderTheMicroVM(t *testing.T) {
	needOtherHosts(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.UseGuestKernel()
		if c.UID != 0 {
			c.Ctl("doctor", "--vmm", "qemu-tcg").Within(10*time.Minute).Run().WantCode(0).WantStdout("ok    microvm", "no security boundary")
		}
		type check struct{ Name, Layer string }
		out := c.Ctl("selftest", "--json", "--isolation", "microvm", "--vmm", "qemu-tcg").Within(15 * time.Minute).Run().WantCode(0)
		report := harness.Decode[struct{ Checks []check }](t, out.Stdout)
		for _, want := range []check{
			{"the kernel is not the host's", "base"}, {"the VMM is under a filter", "seccomp"}, {"setns is refused", "seccomp"},
			{"no signal ends or stops PID 1", "base"}, {"scratch space is limited", "namespaces"}, {"memory is limited", "limits"},
			{"a nested .env in a share is hidden", "secrets"}, {"apply holds back a hook", "git"},
			{"stopping a session ends every process", "session"}, {"an allowed listener is reached", "gateway"},
		} {
			if !slices.Contains(report.Checks, want) {
				t.Errorf("%v was not checked", want)
			}
		}
	})
}
