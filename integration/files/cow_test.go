package files

import (
	"os"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestForeignGroups(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	harness.Root(t)
	c := harness.User(t)
	const otherGroup = 4321
	c.Check(os.Chown(c.WriteFile("top/f", "1\n"), c.UID, otherGroup))
	c.Check(os.Chown(c.Path("top"), c.UID, otherGroup))
	c.Jail("--cow", "top:/p", "sh", "-c", "echo 2 >>/p/f; cat /p/f").Run().Want(0, "1\n2\n").WantQuiet()

	c.Check(os.Chown(c.WriteFile("deep/f", "1\n"), c.UID, otherGroup))
	c.Jail("--cow", "deep:/p", "sh", "-c", "echo 2 >>/p/f").Run().WantStderr("deep/f has another owner or group", "--in")
}
