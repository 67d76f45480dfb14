package ordinary

import (
	"runtime"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// Other tests' sandboxes would claim processors too, so these runs get a folder of claims of their own.
func TestParallelRunsSpreadOverTheProcessors(t *testing.T) {
	harness.Long(t)
	if runtime.NumCPU() < 2 {
		harness.Skip(t, "needs two processors")
	}
	const script = `mount -t tmpfs claims /sys/devices
		for run in $(seq $(($(nproc) * 4))); do
			$J --cpus 1 sh -c 'grep Cpus_allowed_list /proc/self/status; exec sleep 600' >mask.$run &
			until test -s mask.$run; do sleep .01; done
		done
		cat mask.* | sort | uniq -c | awk '{print $1}' | sort -u
		kill $(jobs -p); wait`
	if got := harness.Root(t).Command("unshare", "--mount", "bash", "-ec", script).Run(); strings.TrimSpace(got.Stdout) != "4" {
		t.Errorf("want four runs on each processor: %v", got)
	}
}
