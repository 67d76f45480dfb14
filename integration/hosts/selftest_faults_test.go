package hosts

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/internal/stage"
)

// faults break the protections that no flag turns off. Some would hide each
// other, so those in PID 1 act either with a filter or without.
var faults = []struct{ file, old, new string }{
	{"nsjail/internal/mounts/repository.go", "g.guardNames(folder, git.Controls...)", "_ = folder"},
	{"cmd/internal/review/repository.go", "c.withheld = &reason{path.Join(dir.path, path.Join(names...)),", "_ = &reason{path.Join(dir.path, path.Join(names...)),"},
	{"nsjail/internal/netrule/netrule.go", "r.Port == target.Port && ", ""},
	{"nsjail/session.go", "s.backend.Stop(sandbox.Exited)\n\treturn s.Wait()", "return nil, nil"},

	// With a filter, PID 1 keeps its privileges and outlives the supervisor.
	{"nsjail/internal/pid1/confine_unsafe.go", "\tfor _, call := range calls {", `
		if len(filters) > 0 {
			calls, filters = calls[:len(calls)-1], nil
		}
		for _, call := range calls {`},
	{"nsjail/internal/pid1/loop.go", "\tif err == errEnded {", `
		if confined, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); confined == 0 && err != errEnded {
			time.Sleep(time.Minute)
		}
		if err == errEnded {`},

	// Without, it can be traced and signalled, and keeps nothing from one command to the next.
	{"nsjail/internal/pid1/confine_unsafe.go", "unix.Prctl(unix.PR_SET_DUMPABLE, 0,", "unix.Prctl(unix.PR_SET_DUMPABLE, 1,"},
	{"nsjail/internal/pid1/steps/build.go", "unix.PR_SET_DUMPABLE, 0)", "unix.PR_SET_DUMPABLE, 1)"},
	{"nsjail/internal/pid1/confine_unsafe.go", "if !slices.Contains(runtimeSignals, signal) {", "if !slices.Contains(runtimeSignals, signal) && signal != unix.SIGTERM {"},
	{"nsjail/internal/pid1/session.go", "\tif c.exited.Killed() {", `
		if !s.shielded {
			left, _ := os.ReadDir("/dev/shm")
			for _, file := range left {
				if name := file.Name(); len(name) > 6 && name[:6] == "state-" {
					_ = os.Remove("/dev/shm/" + name)
				}
			}
		}
		if c.exited.Killed() || !s.shielded {`},
}

// buildFaulty returns a jailctl with the faults. With no jail beside it, it is its own PID 1.
func buildFaulty(t *testing.T) string {
	t.Helper()
	dir, err := stage.TempDir("jail-faulty-")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	root, replaced := harness.ModuleRoot(t), map[string]string{}
	for i, fault := range faults {
		original := filepath.Join(root, fault.file)
		text, err := os.ReadFile(cmp.Or(replaced[original], original))
		must(t, err)
		if strings.Count(string(text), fault.old) != 1 {
			t.Fatalf("%s should have %q once; put the same fault into the code as it now is", fault.file, fault.old)
		}
		replaced[original] = filepath.Join(dir, strconv.Itoa(i)+".go")
		must(t, os.WriteFile(replaced[original], []byte(strings.Replace(string(text), fault.old, fault.new, 1)), 0o644))
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": replaced})
	must(t, os.WriteFile(dir+"/overlay.json", overlay, 0o644))
	build := exec.CommandContext(t.Context(), "go", "build", "-overlay", dir+"/overlay.json", "-ldflags=-s", "-o", dir+"/jailctl", "./cmd/jailctl")
	build.Dir = root
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	must(t, os.Chmod(dir+"/jailctl", 0o755))
	return dir + "/jailctl"
}

func TestSelftestFindsPlantedFaults(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	jailctl := buildFaulty(t)
	t.Run("filtered", func(t *testing.T) {
		harness.Each(t, func(t *testing.T, c *harness.Caller) {
			report := selftestOf(t, c, jailctl, 1)
			report.wantFailed(t, gotThrough,
				"a hook cannot be added under --rw", "git's config cannot be changed under --rw", ".git cannot be moved aside under --rw",
				"a commondir planted under --rw is set aside", "apply holds back a hook", "apply holds back a change to git's config",
				"PID 1 has no capabilities", "PID 1 has no_new_privs", "PID 1 is under a filter",
				"a session's PID 1 has no capabilities", "a session's PID 1 has no_new_privs", "a session's PID 1 is under a filter",
				"a supervisor killed with SIGKILL leaves no process", "stopping a session ends every process", "another listener is refused")
			report.wantFailed(t, "the control succeeded too", "an allowed listener is reached")
		})
	})
	t.Run("unfiltered", func(t *testing.T) {
		harness.Each(t, func(t *testing.T, c *harness.Caller) {
			report := selftestOf(t, c, jailctl, 1, "--without", "seccomp", "--without", "landlock")
			report.wantFailed(t, gotThrough, "PID 1's memory cannot be opened", "the supervising process cannot be inspected", "a session's PID 1's memory cannot be opened")
			report.wantFailed(t, "", "no signal ends or stops PID 1", "no signal ends or stops a session's PID 1")
			report.wantFailed(t, "no such file", "a file lasts to a session's next command")
			report.wantFailed(t, "it is gone", "a process lasts to a session's next command")
		})
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
