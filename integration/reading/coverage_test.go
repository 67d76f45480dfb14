package reading

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/internal/stage"
)

const (
	module = "github.com/jail/jail"
	// loop is all the code that PID 1 runs. Coverage does not see assembly.
	loop = "rootfs/script/loop_amd64.s"
)

// A launcher is a jail that counts its statements.
type launcher struct{ path string }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func goTool(t *testing.T, dir string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0")
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}

func buildLauncher(t *testing.T) launcher {
	t.Helper()
	dir, err := stage.TempDir("jail-covered-")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	l := launcher{dir + "/jail"}
	goTool(t, harness.ModuleRoot(t), "build", "-trimpath", "-cover", "-covermode=atomic", "-coverpkg="+module+"/...",
		"-ldflags=-s "+stage.Entry, "-o", l.path, "./cmd/jail")
	must(t, os.Chmod(l.path, 0o755))
	return l
}

// entered runs /bin/true once, and returns the files in which it ran a statement.
func (l launcher) entered(t *testing.T, c *harness.Caller, flags ...string) map[string]bool {
	t.Helper()
	dir := c.Mkdir(filepath.Join(c.Home, "..", "coverage"))
	defer os.RemoveAll(dir)
	run := c.Command(l.path, append(flags, "/bin/true")...)
	run.Env = append(run.Env, "GOCOVERDIR="+dir)
	run.Run().Want(0, "").WantQuiet()
	goTool(t, harness.ModuleRoot(t), "tool", "covdata", "textfmt", "-i", dir, "-o", dir+"/profile")

	files := map[string]bool{loop: true}
	ran := map[string]bool{}
	for line := range strings.Lines(c.ReadFile(dir + "/profile")) {
		block, ours := strings.CutPrefix(line, module+"/") // FILE:RANGE STATEMENTS COUNT
		file, _, _ := strings.Cut(block, ":")
		if ours && !strings.HasSuffix(block, " 0\n") {
			files[strings.Replace(file, "_"+runtime.GOARCH+".", "_amd64.", 1)] = true
			ran[path.Dir(file)] = true
		}
	}
	if !ran["cmd/internal/flags"] || !ran["nsjail/internal/pid1/scripted"] {
		t.Fatalf("the profile lacks the supervisor or PID 1's steps; it has %v", ran)
	}
	return files
}
