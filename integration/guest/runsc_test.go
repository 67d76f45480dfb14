package guest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/internal/stage"
)

// withoutRunsc matches the tests of the levels that never start it.
const withoutRunsc = "Traps|Modules|WriteTheCache|/^(native|wasm)$"

// TestNewerRunsc runs on this machine, with Debian 13's runsc first on PATH.
func TestNewerRunsc(t *testing.T) {
	needOtherHosts(t)
	dir, err := stage.TempDir("jail-runsc-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, stage.CopyProgram(unpack(t, "trixie", runtime.GOARCH, "runsc")+"/usr/bin/runsc", dir+"/runsc"))

	t.Run("levels", func(t *testing.T) {
		levels := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-count=1", "../levels")
		if !full() {
			levels.Args = append(levels.Args, "-skip", withoutRunsc)
		}
		levels.Env = append(levels.Environ(), "JAIL_TEST_GUEST=", "JAIL_TEST_RUNSC="+dir, "JAIL_TEST_BIN="+filepath.Dir(harness.Binary(t, "jail")))
		if out, err := levels.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
	})
	t.Run("selftest", func(t *testing.T) {
		harness.Each(t, func(t *testing.T, c *harness.Caller) {
			c.Setenv("PATH", dir+":"+stage.Path)
			c.Jail("--isolation", "gvisor", "--plan", "true").Run().WantCode(0).WantStdout(dir)
			wantSelftestHeld(t, c.Ctl("selftest", "--json", "--isolation", "gvisor").Run().Stdout)
		})
	})
}

// wantSelftestHeld judges what selftest --json printed.
func wantSelftestHeld(t *testing.T, printed string) {
	t.Helper()
	type check struct {
		Name, Detail string
		OK           bool
	}
	report := harness.Decode[struct {
		OK              bool
		Checks, Skipped []check
	}](t, printed)
	made := len(report.Checks)
	t.Logf("%d checks; skipped: %v", made, report.Skipped)
	if failed := slices.DeleteFunc(report.Checks, func(c check) bool { return c.OK }); !report.OK || made < 40 || len(failed) > 0 {
		t.Errorf("of %d checks these failed: %+v", made, failed)
	}
}
