package audit

import (
	"embed"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

//go:embed testdata
var scripts embed.FS

func TestScripts(t *testing.T) { harness.Scripts(t, scripts) }
