package sessions

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/nsjail"
)

func TestTheLibraryCopies(t *testing.T) {
	c := harness.Self(t)
	s := open(t.Context(), t, nsjail.Policy{Audit: "off"})
	command := func() *nsjail.Cmd {
		cmd := s.Command(t.Context(), "")
		cmd.Helper = harness.Binary(t, "jailctl")
		return cmd
	}
	if result, err := command().CopyIn(c.WriteFile("f", "text"), "/tmp"); err != nil || result.ExitCode != 0 {
		t.Fatalf("got %+v, %v", result, err)
	}
	if result, err := command().CopyOut("/tmp/f", c.Path("g")); err != nil || len(result.Outputs) != 1 || c.ReadFile("g") != "text" {
		t.Fatalf("got %+v, %v", result, err)
	}
	if _, err := nsjail.Command("").CopyOut("/tmp/f", c.Path("g")); err == nil {
		t.Error("a copy ran with no session")
	}
}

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
