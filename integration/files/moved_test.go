package files

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestAWriteToAHiddenNameInACopyIsReported(t *testing.T) {
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		c.WriteFile("p/.env", "canary")
		c.Jail("--in", "p", "--keep", "sh", "-c", "echo work >p/.env").Run().WantCode(0).WantStderr(".env", "hidden")
	})
}
