// Package hosts tests what jail makes of the hosts that people have.
package hosts

import (
	"testing"

	"github.com/jail/jail/integration/internal/fault"
	"github.com/jail/jail/integration/internal/harness"
)

func TestMain(m *testing.M) {
	fault.Init()
	harness.Main(m)
}
