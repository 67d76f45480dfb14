// Package ordinary tests that a program finds an ordinary machine inside, and that nothing shown for its sake gives the host away.
package ordinary

import (
	"embed"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

//go:embed testdata
var scripts embed.FS

func TestMain(m *testing.M) { harness.Main(m) }

func TestScripts(t *testing.T) { harness.Scripts(t, scripts) }
