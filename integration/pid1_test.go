package integration

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// The host can do to PID 1 what the program cannot, and so break its loop.
func TestAnErrorInPID1EndsTheSandbox(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		running := c.Jail("sh", "-c", "echo started; sleep 50").Start()
		running.Await("started")
		c.Command("prlimit", "--nofile=0:0", "--pid", strconv.Itoa(c.Process("jail-init").Pid)).Run().WantCode(0)
		running.Wait().WantCode(125).WantStderr("wait in PID 1")
	})
}

// The Makefile's ENTRY decides the kind, and doctor must name the one that a run really gets.
func TestDoctorNamesThePID1(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		scripted := c.Jail("ls", "/proc/1/task").Run().WantCode(0).Stdout == "1\n"
		want := map[bool]string{true: "pid1        scripted", false: "pid1        starts Go's runtime"}[scripted]
		c.Ctl("doctor").Run().WantStdout(want)
	})
}

func TestPID1HoldsNothingOfTheSupervisorsMemory(t *testing.T) {
	const hidden, granted = "made-up-key-4f1c09", "granted-value-77ab20"
	harness.Long(t) // the guests run the short subset as a user, and only root can read PID 1
	c := harness.Root(t)
	c.Setenv("HIDDEN", hidden)
	running := c.Jail("--env", "GRANTED="+granted, "sh", "-c", "echo started; sleep 50").Start()
	running.Await("started")
	init := c.Process("jail-init")
	memory, err := os.Open("/proc/" + strconv.Itoa(init.Pid) + "/mem")
	c.Check(err)
	defer memory.Close()
	var all strings.Builder
	for line := range strings.Lines(init.Read("maps")) {
		var from, to int64
		var rights string
		if _, err := fmt.Sscanf(line, "%x-%x %s", &from, &to, &rights); err == nil && rights[1] == 'w' {
			_, err := io.Copy(&all, io.NewSectionReader(memory, from, min(to-from, 8<<20)))
			c.Check(err)
		}
	}
	if !strings.Contains(all.String(), granted) || strings.Contains(all.String(), hidden) {
		t.Errorf("of its %d bytes, the granted value is at %d and the caller's key at %d", all.Len(), strings.Index(all.String(), granted), strings.Index(all.String(), hidden))
	}
}
