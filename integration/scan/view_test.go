package scan

import (
	"os"
	"os/exec"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/internal/stage"
)

func TestScanInAnImage(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "/bin/busybox", "tar")
	t.Parallel()
	c := harness.User(t)
	c.Source(scripts)
	c.Shell("scan_in_an_image")

	if !stage.Cgo() {
		harness.Skip(t, "a jailctl that is not static needs cgo and a C compiler, which make test installs")
	}
	c = harness.Self(t)
	c.Setenv("J", c.WriteFile("bin/jail", c.ReadFile(harness.Binary(t, "jail"))))
	build := exec.CommandContext(t.Context(), "go", "build", "-o", c.Path("bin/jailctl"), "./cmd/jailctl")
	build.Dir, build.Stderr = harness.ModuleRoot(t), os.Stderr
	c.Check(build.Run())
	c.Source(scripts)
	c.Shell("scan_in_an_image")
}
