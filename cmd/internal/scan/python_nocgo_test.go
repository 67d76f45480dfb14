//go:build !cgo

package scan

import (
	"strings"
	"testing"
)

func TestPythonIsReportedUnscanned(t *testing.T) {
	if got := scanText(python, "pass"); len(got) != 1 || got[0].Kind != kindUnscanned || !strings.Contains(got[0].What, "CGO_ENABLED=1") {
		t.Errorf("got %v", got)
	}
}
