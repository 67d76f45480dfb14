package storage

import (
	"embed"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

//go:embed testdata
var scripts embed.FS

func TestScripts(t *testing.T) { harness.Scripts(t, scripts) }
