// Package files tests --in, --out, --cow and the review of kept changes, from outside.
package files

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
