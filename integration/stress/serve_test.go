package stress

import (
	"fmt"
	"os"
	"strconv"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/serve/client"
)

func TestServeHoldsManySandboxesAtOnce(t *testing.T) {
	each(t, func(t *testing.T, c *harness.Caller) {
		s := client.Start(t, c)
		held := make([]client.Sandbox, 1+scaled(t, 200))
		repeat(t, len(held), 8, func(i int) {
			held[i-1] = s.Create(client.Object{"timeout": 3600})
			held[i-1].Prints(fmt.Sprintf("echo %d >mine; sleep 1800 >/dev/null 2>&1 & echo $! >pid", i), "")
		})
		repeat(t, len(held), 8, func(i int) { held[i-1].Prints("kill -0 $(cat pid) && cat mine", fmt.Sprintln(i)) })
		s.Signal(syscall.SIGTERM)
		s.Wait().WantCode(0)
	})
}

func TestServeDoesNotGrow(t *testing.T) {
	each(t, func(t *testing.T, c *harness.Caller) {
		s := client.Start(t, c)
		use := func(i int) {
			b := s.Create(nil)
			b.Prints(fmt.Sprint("sleep 300 >/dev/null 2>&1 & echo ", i), fmt.Sprintln(i))
			if i%4 == 0 {
				b.Send("POST /files?path=f", "text").Want(200)
				b.Send("POST /filesystem.Filesystem/CreateWatcher", client.Object{"path": "~"}).Want(200)
				b.Send("GET /", nil, "E2b-Sandbox-Port", "8000").Want(502, "port is not open")
			}
			b.Kill()
		}
		usage := func() (descriptors, processes, kib int) {
			s.HTTP.CloseIdleConnections()
			open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.Pid))
			c.Check(err)
			kib, err = strconv.Atoi(harness.Process{Pid: s.Pid}.Status("RssAnon")[0])
			c.Check(err)
			return len(open), len(c.Processes()), kib
		}
		repeat(t, 4+scaled(t, 250), 4, use) // until the heap has reached its size
		descriptors, processes, kib := usage()
		repeat(t, scaled(t, 5000), 4, use)
		harness.Eventually(t, fmt.Sprintf("a return to %d descriptors and %d processes", descriptors, processes), func() bool {
			d, p, _ := usage()
			return d <= descriptors && p <= processes
		})
		_, _, after := usage()
		t.Logf("%d descriptors and %d processes; %d KiB before, and %d after", descriptors, processes, kib, after)
		if after > kib+8<<10 { // at full scale, under 2 KiB for each sandbox
			t.Error("the server has grown")
		}
		s.Signal(syscall.SIGTERM)
		s.Wait().WantCode(0)
	})
}
