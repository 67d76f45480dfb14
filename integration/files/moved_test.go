package files

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// Moving a folder changes none of the times of the files in it.
func TestAFolderThatTheHostMovedInIsAConflict(t *testing.T) {
	moved := func(program, host string) string {
		return `mkdir -p p/build p/src notes other; echo precious | tee notes/n >other/f; echo old >p/src/f; ` +
			during("--cow . --keep", program, "sleep .05; "+host+"; finish") + `$JCTL apply last >/dev/null 2>&1 || echo refused; `
	}
	harness.Cases(t, []harness.Case{
		{Name: "beneath a deleted one", Script: moved("rm -r build", "mv ../notes build/") + "cat build/notes/n", Want: "refused\nprecious"},
		{Name: "and then written to", Script: moved("rm -r build", "mv ../notes build/; touch build/notes/t; rm build/notes/t") + "cat build/notes/n", Want: "refused\nprecious"},
		{Name: "in place of an edited one", Script: moved("echo new >src/f", "mv src ../was; mv ../other src") + "cat src/f", Want: "refused\nprecious"},
		{Name: "but a new neighbour is none", Script: moved("echo new >src/f", "touch src/g h") + "cat src/f", Want: "new"},
	})
}

func TestAWriteToAHiddenNameInACopyIsReported(t *testing.T) {
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		c.WriteFile("p/.env", "canary")
		c.Jail("--in", "p", "--keep", "sh", "-c", "echo work >p/.env").Run().WantCode(0).WantStderr(".env", "hidden")
	})
}
