package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// Each way holds 200 MiB and then rests, so it is harmless if it is not counted.
func TestWithNoCgroupEveryKindOfMemoryCounts(t *testing.T) {
	const fill = "for _ in range(200): os.write(f, bytes(1 << 20))"
	var cases []harness.Case
	for name, hold := range map[string]string{
		"a memfd":                           `f = os.memfd_create("x")` + "\n" + fill,
		"a memfd of an undumpable process":  `libc.prctl(4, 0, 0, 0, 0); f = os.memfd_create("x")` + "\n" + fill,
		"a memfd that one thread holds":     "import threading\ndef hold():\n libc.unshare(0x400); f = os.memfd_create(\"x\")\n " + fill + "\n time.sleep(20)\nthreading.Thread(target=hold).start()",
		"a file in /dev/shm":                `f = os.open("/dev/shm/x", os.O_CREAT | os.O_RDWR)` + "\n" + fill,
		"a deleted scratch file":            `f = os.open("/tmp", os.O_TMPFILE | os.O_RDWR)` + "\n" + fill,
		"a shared mapping":                  "m = mmap.mmap(-1, 200 << 20)\nfor _ in range(200): m.write(bytes(1 << 20))",
		"System V segments, since detached": "libc.shmat.restype = ctypes.c_void_p\nfor _ in range(20):\n a = libc.shmat(libc.shmget(0, 10 << 20, 0o600), None, 0); ctypes.memset(a, 1, 10 << 20); libc.shmdt(ctypes.c_void_p(a))",
	} {
		cases = append(cases, harness.Case{Name: name, Short: name == "a memfd", Needs: []string{"python3", "jq"}, Want: "memory\ntrue",
			Script: `$J --json --without cgroup -m 64M python3 -c 'import ctypes, mmap, os, time
libc = ctypes.CDLL(None)
` + hold + `
time.sleep(20)' | jq -r '.status, .peak_memory_bytes > 60e6'`})
	}
	harness.Cases(t, cases)
}

func TestWithNoCgroupASharedPageCountsOnce(t *testing.T) {
	harness.Need(t, "python3")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		result := c.JSON("--without", "cgroup", "-m", "200M", "python3", "-c", `import os, time
shared = b"x" * (40 << 20)
for _ in range(30):
    if os.fork() == 0:
        time.sleep(1); os._exit(0)
for _ in range(30): assert os.wait()[1] == 0`)
		if result.ExitCode != 0 || result.PeakMemory < 40<<20 || result.PeakMemory > 200<<20 {
			t.Errorf("want the 40 MiB counted once in %v", result)
		}
		if !slices.ContainsFunc(result.Layers.Unconfined, func(line string) bool { return strings.Contains(line, "pipes, sockets") }) {
			t.Errorf("want what is not counted named in %v", result)
		}
	})
}
