package kernels

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestTheHarnessKernelIsChosen(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Setenv("RELEASE", c.UseGuestKernel().Release)
		c.Shell(`$JCTL kernel ls | awk '$2 == "yes" {print $1}' | is "$RELEASE"`)
	})
}
