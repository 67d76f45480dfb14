package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

const module = "github.com/jail/jail"

// goTool prepares the go command in the checkout, with the test's own environment.
func goTool(t *testing.T, cgo string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = harness.ModuleRoot(t)
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED="+cgo)
	return cmd
}

func stdoutOf(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}

// dependencies lists all that pattern links, in the build that has the most.
func dependencies(t *testing.T, pattern string) []string {
	t.Helper()
	return strings.Fields(stdoutOf(t, goTool(t, "1", "list", "-deps", "-tags", "libseccomp", pattern)))
}

func within(pkg, tree string) bool {
	return pkg == tree || strings.HasPrefix(pkg, tree+"/")
}

// Every run pays for what the launcher links.
func TestLauncherLinksNothingHeavy(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	deps := dependencies(t, "./cmd/jail")
	if !slices.Contains(deps, module+"/nsjail") {
		t.Fatalf("the launcher does not use the library: %v", deps)
	}
	for _, heavy := range []string{
		"net/http", "crypto/tls", "google.golang.org/protobuf", "github.com/golang/protobuf",
		"github.com/godbus", "github.com/coreos/go-systemd", "github.com/seccomp/libseccomp-golang",
	} {
		if i := slices.IndexFunc(deps, func(pkg string) bool { return within(pkg, heavy) }); i >= 0 {
			t.Errorf("cmd/jail links %s", deps[i])
		}
	}
}

// tiers lists the packages from the top down, as docs/architecture.md does. A
// name that ends in a slash includes the packages beneath it.
var tiers = []string{
	"cmd/",
	"nsjail/egress/ nsjail/engine/ nsjail/hosted",
	"nsjail nsjail/storage",
	"backend control hook stdio",
	"limits mounts toolchain transfer gateway filter calls audit advice imageroot scan cache",
	"sandbox",
	"plan identity helper packaged nsjail/kernels",
	"pid1 pid1/scripted pid1/steps fork procfs",
	"wire descriptor gitconfig gitlogins hostfs logfile netrule nofile treerecord nsjail/option nsjail/state nsjail/kept nsjail/snapshot nsjail/caches nsjail/scanjob",
	"rootfs/ cgroup/ seccomp/ landlock/",
}

// tierOf returns -1 for a package that is in no tier.
func tierOf(pkg string) int {
	return slices.IndexFunc(tiers, func(tier string) bool {
		return slices.ContainsFunc(strings.Fields(tier), func(name string) bool {
			return pkg == name || pkg == "nsjail/internal/"+name || strings.HasSuffix(name, "/") && strings.HasPrefix(pkg+"/", name)
		})
	})
}

func TestImportsRunOneWay(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	listing := stdoutOf(t, goTool(t, "1", "list", "-tags", "libseccomp", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./..."))
	checked := 0
	for line := range strings.Lines(listing) {
		var ours []string
		for _, name := range strings.Fields(line) {
			if pkg, found := strings.CutPrefix(name, module+"/"); found {
				ours = append(ours, pkg)
			}
		}
		pkg, tier := ours[0], tierOf(ours[0])
		if within(pkg, "integration") {
			continue
		} else if tier < 0 {
			t.Errorf("%s is in no tier; add it here and to docs/architecture.md", pkg)
		}
		mechanism, _, _ := strings.Cut(pkg, "/")
		for _, imported := range ours[1:] {
			checked++
			if tierOf(imported) < tier || tier == len(tiers)-1 && !within(imported, mechanism) {
				t.Errorf("%s may not import %s", pkg, imported)
			}
		}
	}
	if checked == 0 {
		t.Fatalf("no import was checked in:\n%s", listing)
	}
}

// The library's own package holds the API and the order of things. Mechanism belongs beneath it.
func TestTheLibraryStaysSmall(t *testing.T) {
	harness.Long(t)
	const maxLines = 2500
	names, _ := filepath.Glob(filepath.Join(harness.ModuleRoot(t), "nsjail", "*.go"))
	lines := 0
	for _, name := range names {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		} else if !strings.HasSuffix(name, "_test.go") {
			lines += strings.Count(string(text), "\n")
		}
	}
	if lines == 0 || lines > maxLines {
		t.Errorf("package nsjail has %d lines, and may have %d", lines, maxLines)
	}
}

// With cgo the runtime has threads that libc made, which changes what a process may do to itself.
func TestGoRun(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	for name, cgo := range map[string]string{"without cgo": "0", "with cgo": "1"} {
		t.Run(name, func(t *testing.T) {
			harness.Need(t, "python3")
			if cgo == "1" {
				harness.Need(t, "gcc")
			}
			self := harness.Self(t)
			run := goTool(t, cgo, "run", "./cmd/jail", "python3", "-")
			run.Env = append(run.Env, "JAIL_HOME="+self.JailHome)
			run.Stdin = strings.NewReader("print(6*7)\n")
			if got := stdoutOf(t, run); got != "42\n" {
				t.Errorf("go run printed %q", got)
			}

			// The ordinary user may have no way into the checkout, so gets the same build ready-made.
			user := harness.User(t)
			jail := filepath.Join(user.Dir, "jail")
			stdoutOf(t, goTool(t, cgo, "build", "-o", jail, "./cmd/jail"))
			user.Check(os.Chmod(jail, 0o755))
			user.Command(jail, "python3", "-").Input("print(6*7)\n").Run().Want(0, "42\n").WantQuiet()
		})
	}
}
