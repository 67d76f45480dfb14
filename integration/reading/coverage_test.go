package reading

import (
	"bytes"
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
	module  = "github.com/jail/jail"
	pid1Dir = "nsjail/internal/pid1"
	hook    = pid1Dir + "/test_counters.go"
	// forkLoop runs between the fork and the exec. Coverage does not see assembly.
	forkLoop = "nsjail/internal/fork/fork_amd64.s"
)

// A launcher is a jail that counts its statements, in PID 1 too.
type launcher struct {
	path         string
	pid1Counters string
}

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

// buildLauncher builds from a copy of the source, in which PID 1 saves its counters as it exits.
func buildLauncher(t *testing.T) launcher {
	t.Helper()
	root, source := harness.ModuleRoot(t), t.TempDir()
	write := func(name string, text []byte) {
		must(t, os.MkdirAll(filepath.Join(source, path.Dir(name)), 0o755))
		must(t, os.WriteFile(filepath.Join(source, name), text, 0o644))
	}
	const each = `{{$.ImportPath}}/{{.}} {{end}}`
	const format = `{{range .GoFiles}}` + each + `{{range .SFiles}}` + each + `{{range .HFiles}}` + each + `{{range .EmbedFiles}}` + each
	linked := strings.Fields(goTool(t, root, "list", "-deps", "-f", format, "./cmd/jail"))
	for _, file := range append(linked, module+"/go.mod", module+"/go.sum") {
		name, ours := strings.CutPrefix(file, module+"/")
		if !ours {
			continue
		}
		text, err := os.ReadFile(filepath.Join(root, name))
		must(t, err)
		if path.Dir(name) == pid1Dir {
			text = bytes.ReplaceAll(text, []byte("os.Exit("), []byte("afterCounters(os.Exit)("))
		}
		write(name, text)
	}
	text, err := os.ReadFile("testdata/counters.go")
	must(t, err)
	write(hook, text)

	dir, err := stage.TempDir("jail-covered-")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	l := launcher{path: dir + "/jail", pid1Counters: dir + "/pid1-counters"}
	goTool(t, source, "build", "-trimpath", "-cover", "-covermode=atomic", "-coverpkg="+module+"/...",
		"-ldflags=-s -X "+module+"/"+pid1Dir+".countersPath="+l.pid1Counters, "-o", l.path, "./cmd/jail")
	must(t, os.Chmod(l.path, 0o755))
	return l
}

// entered runs /bin/true once, and returns the files in which either process ran a statement.
func (l launcher) entered(t *testing.T, c *harness.Caller, flags ...string) map[string]bool {
	t.Helper()
	must(t, os.WriteFile(l.pid1Counters, nil, 0o666))
	must(t, os.Chmod(l.pid1Counters, 0o666))
	dir := c.Mkdir(filepath.Join(c.Home, "..", "coverage"))
	defer os.RemoveAll(dir)
	run := c.Command(l.path, append(flags, "/bin/true")...)
	run.Env = append(run.Env, "GOCOVERDIR="+dir)
	run.Run().Want(0, "").WantQuiet()

	// The tool finds counters by their name: covcounters.HASH.PID.TIME, beside covmeta.HASH.
	counters, err := os.ReadFile(l.pid1Counters)
	must(t, err)
	meta, _ := filepath.Glob(dir + "/covmeta.*")
	if len(counters) == 0 || len(meta) != 1 {
		t.Fatalf("got %d bytes of counters from PID 1, which must end with an os.Exit in %s, and the metadata %q", len(counters), pid1Dir, meta)
	}
	must(t, os.WriteFile(dir+"/covcounters"+path.Ext(meta[0])+".1.1", counters, 0o644))
	goTool(t, harness.ModuleRoot(t), "tool", "covdata", "textfmt", "-i", dir, "-o", dir+"/profile")

	files := map[string]bool{forkLoop: true}
	ran := map[string]bool{}
	for line := range strings.Lines(c.ReadFile(dir + "/profile")) {
		block, ours := strings.CutPrefix(line, module+"/") // FILE:RANGE STATEMENTS COUNT
		file, _, _ := strings.Cut(block, ":")
		if ours && file != hook && !strings.HasSuffix(block, " 0\n") {
			files[strings.Replace(file, "_"+runtime.GOARCH+".", "_amd64.", 1)] = true
			ran[path.Dir(file)] = true
		}
	}
	if !ran["cmd/internal/flags"] || !ran[pid1Dir] {
		t.Fatalf("the profile lacks the supervisor or PID 1; it has %v", ran)
	}
	return files
}
