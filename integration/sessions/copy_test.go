package sessions

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestACopyNeedsNoProgramInside(t *testing.T) {
	harness.NeedStatic(t)
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		c.WriteFile("root/data/f", "inside\n")
		c.Shell(`$JCTL image import bare root >log 2>&1
			session --image bare --seccomp strict
			$JCTL session cp $S:/data/f f
			$JCTL session cp f $S:/tmp/g
			$JCTL session cp $S:/tmp/g g
			is inside <g`)
	})
}
