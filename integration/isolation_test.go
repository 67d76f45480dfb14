package integration

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// Every target here is a canary or a listener that the test makes. Where the same probe can run
// unconfined it does, to show that it would notice.

func TestHostListenersAreOutOfReach(t *testing.T) {
	harness.Need(t, "perl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		tcp, err := net.Listen("tcp", "127.0.0.1:0")
		c.Check(err)
		defer tcp.Close()
		abstract, err := net.Listen("unix", "@"+c.Dir)
		c.Check(err)
		defer abstract.Close()

		probe := []string{"-le", `
socket T, 2, 1, 0; print connect(T, pack "SnC4x8", 2, $ARGV[0], 127, 0, 0, 1) ? "reached" : "no";
socket U, 1, 1, 0; print connect(U, pack "Sxa*", 1, $ARGV[1]) ? "reached" : "no"`,
			fmt.Sprint(tcp.Addr().(*net.TCPAddr).Port), c.Dir}
		c.Command("perl", probe...).Run().Want(0, "reached\nreached\n")
		c.Jail(append([]string{"perl"}, probe...)...).Run().Want(0, "no\nno\n")
	})
}

func TestProgramIsNotRootOnTheHost(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		cmd := c.Jail("sleep", forever)
		if c.UID == 0 {
			cmd.SysProcAttr.Credential = &syscall.Credential{Groups: []uint32{0}} // as after a login
		}
		run := cmd.Start()
		program := c.Process("sleep")
		for _, key := range []string{"Uid", "Gid", "Groups"} {
			ids := program.Status(key)
			if key != "Groups" && len(ids) != 4 || c.UID == 0 && slices.Contains(ids, "0") {
				t.Errorf("on the host, the program has %s %v", key, ids)
			}
		}
		if caps := program.Status("CapPrm"); len(caps) != 1 || strings.Trim(caps[0], "0") != "" {
			t.Errorf("the program has capabilities %v", caps)
		}
		pid1 := c.Process("jail-init")
		harness.Eventually(t, "PID 1 to give up its privileges", func() bool {
			return slices.Equal(pid1.Status("Uid"), program.Status("Uid")) && slices.Equal(pid1.Status("CapPrm"), program.Status("CapPrm"))
		})
		run.Signal(syscall.SIGTERM)
		run.Wait()
	})
}

func TestEveryNamespaceIsNew(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		var links []string
		for _, kind := range []string{"user", "pid", "mnt", "net", "ipc", "uts", "cgroup"} {
			links = append(links, "/proc/self/ns/"+kind)
		}
		inside := strings.Fields(c.Jail(append([]string{"readlink"}, links...)...).Run().WantCode(0).Stdout)
		for i, link := range links {
			host, err := os.Readlink(link)
			c.Check(err)
			if i >= len(inside) || inside[i] == host {
				t.Errorf("the host has %s and the program %v", host, inside)
			}
		}
	})
}
