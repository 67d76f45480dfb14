package sessions

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestFullScratchLeavesRoomToRemoveIt(t *testing.T) {
	harness.Cases(t, []harness.Case{{Name: "under a small memory limit", Want: "disk\n0", Script: `
		id=$($JCTL session start -m 64M); trap '$JCTL session stop $id >/dev/null' EXIT
		$J --session $id --json sh -c 'head -c 200M /dev/zero >big' | jq -r '.limits_hit[]'
		$J --session $id rm big; echo $?`}})
}
