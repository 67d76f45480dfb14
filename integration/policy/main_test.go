package policy

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
