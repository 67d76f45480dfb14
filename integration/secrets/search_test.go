package secrets

import (
	"os"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// A database's data folder, say. Neither its mode nor what it holds is the program's to change.
func TestAFolderOfAnotherOwnerRefusesNothing(t *testing.T) {
	harness.Long(t) // the guests run the short subset as an ordinary user
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		if os.Getuid() != 0 {
			harness.Skip(t, "needs root")
		}
		for dir, mode := range map[string]os.FileMode{"p/closed": 0o700, "p/unlisted": 0o711} {
			c.WriteFile(dir+"/.env", "canary")
			c.Check(os.Chown(c.Path(dir), 999, 999))
			c.Check(os.Chmod(c.Path(dir), mode))
		}
		c.Shell(`cd p; ln -s closed/.env .env; for flag in --ro --rw; do $J $flag . sh -c 'cat .env closed/.env unlisted/.env; echo ran' | is ran; done`)
	})
}
