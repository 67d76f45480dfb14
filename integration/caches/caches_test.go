package caches

import (
	"embed"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

//go:embed testdata
var scripts embed.FS

func TestMain(m *testing.M) { harness.Main(m) }

func TestScripts(t *testing.T) { harness.Scripts(t, scripts) }
