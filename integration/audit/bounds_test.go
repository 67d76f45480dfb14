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

func TestRecordsAreBounded(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "a few large jobs do not push earlier runs out", Script: defaultLog + `
$J echo first >/dev/null
for i in 1 2 3 4 5; do printf '{"argv": ["true", "'; head -c 8500000 /dev/zero | tr '\0' x; echo '", "after"]}'; done | $JCTL batch -j 1 >/dev/null
$JCTL log --json last | jq '.command[2], (.command[1] | rtrimstr("…") | length) + .omitted_bytes.command'; $JCTL log last | grep -c '^bytes cut'
$J true; $JCTL log --json | jq -r 'select(.command[0] == "echo") | .command[1]'; ls "$JAIL_HOME/log"`,
			Want: "\"after\"\n8500000\n1\nfirst\naudit.jsonl"},

		{Name: "a long list is cut and counted, and the caller's result is whole", Script: defaultLog + `
mkdir p; $J --json --cow p:/p sh -c 'cd /p; touch $(seq -f %0200g 900)' sh $(seq 50000) | jq '.changes | length'
$JCTL log --json | jq '(.changes | length) + .omitted.changes, (.command | length) + .omitted.command'; LC_ALL=C awk 'length >= 131072' "$log" | wc -l`,
			Want: "900\n900\n50004\n0"},

		{Name: "a command that fits is logged whole", Script: `
$J true "$(printf %0100000d 0)"; $JCTL log --json | jq '(.command[1] | length), .omitted_bytes'`, Want: "100000\nnull"},
	})
}

func TestOverlongLineIsSkipped(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.User(t)
	c.Script(`$J --audit log true one; truncate -s +200M log; echo >>log; $J --audit tail true two; cat tail >>log`, "")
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
	c.Script(`$JCTL log --audit log --json | jq '.command[1] | length'`, "8500000").WantQuiet()
}

func TestStalledLogDoesNotHoldARun(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		c.Script("mkfifo pipe", "")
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

func TestRecordLargerThanAPipeArrivesWhole(t *testing.T) {
	t.Parallel()
	harness.User(t).Script(`$J --audit /dev/fd/3 true "$(printf %0100000d 0)" 3>&1 | jq '.command[1] | length'`, "100000\n0")
}
