package audit

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/integration/internal/harness"
)

func TestOverlongLineIsSkipped(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.User(t)
	c.Shell(`$J --audit log true one; truncate -s +200M log; echo >>log; $J --audit tail true two; cat tail >>log`)
	read := c.Ctl("log", "--audit", "log")
	read.Run().WantCode(0).WantStdout("true one", "true two").WantStderr("longer than 64 MiB", ": 1")
	if peak := read.ProcessState.SysUsage().(*syscall.Rusage).Maxrss >> 10; peak > 100 {
		t.Errorf("skipping 200 MiB took %d MiB", peak)
	}
}

func TestUnboundedRecordOfAnEarlierReleaseIsRead(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.User(t)
	c.WriteFile("log", fmt.Sprintf(`{"schema":1,"event":"start","id":"01","command":["true",%q]}`+"\n", strings.Repeat("x", 8_500_000)))
	c.Shell(`$JCTL log --audit log --json | jq '.command[1] | length' | is 8500000`).WantQuiet()
}

func TestStalledLogDoesNotHoldARun(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		c.Shell("mkfifo pipe")
		pipe, err := unix.Open(c.Path("pipe"), unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		c.Check(err)
		defer unix.Close(pipe)

		run := c.Jail("--audit", "pipe", "sh", "-c", "echo up; sleep 600").Start()
		run.Await("up")
		for err == nil {
			_, err = unix.Write(pipe, []byte{'\n'})
		}
		run.Signal(syscall.SIGTERM)
		refused := c.Jail("--audit", "pipe", "echo", "ran").Start()

		log, err := os.OpenFile(c.WriteFile("d/log", ""), os.O_RDWR, 0)
		c.Check(err)
		defer log.Close()
		c.Check(unix.FcntlFlock(log.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Len: 1}))
		c.Jail("--rw", "d", "--audit", "d/log", "echo", "ran").Run().WantRefusal("--audit", "blocked")

		run.Wait().WantCode(128+int(syscall.SIGTERM)).WantStderr("the end of this run is not logged", "blocked")
		refused.Wait().WantRefusal("--audit", "blocked")
	})
}
