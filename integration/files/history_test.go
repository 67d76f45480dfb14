package files

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// The tables were written by git, and are read here whether or not this host's git knows them.
func TestAReplacementInAReftableIsHeldBack(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		table, err := os.ReadFile(filepath.Join(harness.ModuleRoot(t), "cmd/internal/review/gitdir/testdata/replace.ref"))
		c.Check(err)
		c.WriteFile("p/table", string(table))
		c.Shell(`cd p; mkdir -p .git/{objects,refs,reftable}; echo 'ref: refs/heads/.invalid' >.git/HEAD; touch .git/reftable/tables.list
			$J --cow . --keep sh -ec 'cp table .git/reftable/1.ref; echo 1.ref >.git/reftable/tables.list'
			$JCTL diff last 2>&1 | count 'refs/replace/.* is new' | is 1
			$JCTL apply last 2>&1 | count 'reftable: git would show one object in place of another' | is 1
			ls .git/reftable | is tables.list`)
	})
}
