package integration

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestHelpAndVersion(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.Self(t)
	c.Jail("--help").Run().WantCode(0).WantQuiet().WantStdout(
		"--memory", "--cpus", "--pids", "--disk", "--timeout", "--env", "--ro", "--rw", "--json")
	c.Shell(`$J --version | count '^jail .' | is 1`)
}
