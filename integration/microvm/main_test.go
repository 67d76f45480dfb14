// Package microvm tests what is particular to --isolation microvm, under emulation.
// Those that boot a guest run only with JAIL_TEST_GUEST=1, as in make test-hosts.
package microvm

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

const qemu = "qemu-system-x86_64"

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == qemu {
		hang()
	}
	harness.Main(m)
}

// emulated puts the level's flags before args.
func emulated(args ...string) []string {
	return slices.Concat([]string{"--isolation", "microvm", "--vmm", "qemu-tcg"}, args)
}

// eachBooting is [harness.Each] for a test that boots guests.
func eachBooting(t *testing.T, body func(*testing.T, *harness.Caller)) {
	if os.Getenv("JAIL_TEST_GUEST") != "1" {
		t.Skip("boots emulated guests; run make test-hosts")
	}
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.UseGuestKernel()
		body(t, c)
	})
}

// awaitProcess waits for one of the caller's processes to have a word among its arguments.
func awaitProcess(t *testing.T, c *harness.Caller, word string) (found harness.Process) {
	t.Helper()
	harness.Eventually(t, "a process with the argument "+word, func() bool {
		for _, found = range c.Processes() {
			if slices.Contains(found.Args, word) {
				return true
			}
		}
		return false
	})
	return found
}
