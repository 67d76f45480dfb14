package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestWithNoCgroupASharedPageCountsOnce(t *testing.T) {
	harness.Need(t, "python3")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		result := c.JSON("--without", "cgroup", "-m", "200M", "python3", "-c", `import os, time
shared = b"x" * (40 << 20)
r, w = os.pipe()
for _ in range(30):
    if os.fork() == 0:
        os.close(w); os.read(r, 1); os._exit(0)
time.sleep(1)  # for a poll to see all thirty
os.close(w)
for _ in range(30): assert os.wait()[1] == 0`)
		if result.ExitCode != 0 || result.PeakMemory < 40<<20 || result.PeakMemory > 200<<20 {
			t.Errorf("want the 40 MiB counted once in %v", result)
		}
		if !slices.ContainsFunc(result.Layers.Unconfined, func(line string) bool { return strings.Contains(line, "pipes, sockets") }) {
			t.Errorf("want what is not counted named in %v", result)
		}
	})
}
