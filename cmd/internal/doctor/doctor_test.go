package doctor

import (
	"strings"
	"testing"
)

// No kernel that the tests can boot has ABI 1.
func TestLandlockABI1SaysWhatBreaksAndWhatToDo(t *testing.T) {
	for abi, warns := range map[int]bool{1: true, 2: false, 9: false} {
		var e examination
		e.recordLandlock(abi, nil)
		found := e.Checks[0]
		breaks := strings.Contains(found.Detail, "into another folder")
		fixes := strings.Contains(found.Fix, "Linux 5.19") && strings.Contains(found.Fix, "--without landlock")
		if !found.OK || breaks != warns || fixes != warns {
			t.Errorf("ABI %d: got %+v", abi, found)
		}
	}
}
