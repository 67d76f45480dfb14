// Package harness runs the real binaries as their users do, for black-box tests.
//
// A test package hands over its TestMain and its testdata:
//
//	func TestMain(m *testing.M) { harness.Main(m) }
//
//	//go:embed testdata
//	var scripts embed.FS
//
//	func TestScripts(t *testing.T) { harness.Scripts(t, scripts) }
//
// # A case as a script
//
// Most cases are [testscript] files, testdata/GROUP/NAME.txtar. Each runs as root and as an ordinary
// user, or as one of them if it is named NAME.root.txtar or NAME.user.txtar. To run some:
//
//	go test ./integration -run Scripts/GROUP/NAME
//
// testscript's own exec and file commands would act as the test's user, so they are refused. Its
// stdout, stderr and cmp check what these print:
//
//	[short] skip         leave the script out of the -short subset
//	need PROGRAM...      as [Need]; the name libseccomp is [NeedLibseccomp], and
//	                     guest-kernel is [Caller.UseGuestKernel], with its release in $GUEST_RELEASE
//	[!] run PROGRAM ...  run a program as the caller; $J is jail and $JCTL is jailctl
//	status N             check the status of the last run
//	bash [-mounts] FILE  run one of the script's files as the caller; -mounts gives it a mount namespace
//
// A case that needs pipes, redirections or loops is a file for bash:
//
//	# A share is read-only unless it is asked for with --rw.
//	bash test.sh
//
//	-- test.sh --
//	echo hello >f
//	$J --ro . cat f | is hello
//	exits 1 $J --ro . rm f
//
// The first line that fails, even in a pipeline, a subshell or a function, fails the case and is
// named. So does output that no line checks. Bash ignores a failure in "! a" and in "a && b", so
// those are refused outside a condition. shell.sh has is, exits and the other functions that every
// file gets, and a package adds its own in testdata/lib.sh.
//
// # A case in Go
//
// A case that needs a server, a signal or a decoded result is a Go test:
//
//	func TestTimeout(t *testing.T) {
//		harness.Each(t, func(t *testing.T, c *harness.Caller) {
//			c.WriteFile("d/f", "hello\n")
//			c.Jail("--ro", "d:/d", "cat", "/d/f").Run().Want(0, "hello\n").WantQuiet()
//			c.Shell(`echo hi | $J cat | is hi`)
//			if r := c.JSON("-t", "100ms", "sleep", "600"); r.Status != "timeout" {
//				t.Errorf("got %v", r)
//			}
//		})
//	}
//
// # Every case
//
// Wait for an event and never for a time: see [Background.Await], [Eventually], and await and
// times_out in shell.sh. The harness ends a hang, so a case needs no time limit of its own.
// Commands start with no signal ignored and no terminal, however the tests were started.
//
// A test fails if it leaves a process behind. The harness sees, and ends, only processes that
// descend from the test's own commands, so other sandboxes may run on the machine meanwhile.
//
// With -short, only the quick subset runs that suits an emulated guest: see [Long].
//
// The environment steers it:
//
//	JAIL_TEST_BIN  a folder holding jail and jailctl; without it they are built once per package
//	CI=true        whatever would be skipped for want of a program or a kernel feature fails
//
// [testscript]: https://pkg.go.dev/github.com/rogpeppe/go-internal/testscript
package harness

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jail/jail/integration/internal/stage"
)

// top holds the binaries and every scratch folder of this test program.
var top string

// Main runs the package's tests and removes what they made. Call it from TestMain.
func Main(m *testing.M) {
	// These tests mostly wait for other processes, so more of them than there are CPUs can run.
	// The command line, parsed later, still wins.
	err := errors.Join(flag.Set("test.parallel", strconv.Itoa(2*runtime.GOMAXPROCS(0))), catchIgnoredSignals())
	if err == nil {
		top, err = stage.TempDir("jail-test-")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "harness:", err)
		os.Exit(1)
	}
	defer removeTree(top)
	m.Run()
}

var binaries = sync.OnceValues(func() (string, error) {
	if top == "" {
		return "", errors.New("the package's TestMain must call harness.Main")
	}
	spare := filepath.Join(top, "bin")
	if err := errors.Join(os.Mkdir(spare, 0o755), os.Chmod(spare, 0o755)); err != nil {
		return "", err
	}
	return stage.Binaries(spare)
})

// Binary returns the path of "jail" or "jailctl".
func Binary(t testing.TB, name string) string {
	t.Helper()
	dir, err := binaries()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(dir, name)
}

// ModuleRoot returns the top of the checkout. The ordinary user may be unable to read it.
func ModuleRoot(t testing.TB) string {
	t.Helper()
	root, err := stage.ModuleRoot()
	if err != nil {
		t.Fatal(err)
	}
	return root
}

// Skip skips the test for a lack of this machine's, or fails it under CI=true.
func Skip(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("cannot skip under CI=true: "+format, args...)
	}
	t.Skipf(format, args...)
}

// Need calls [Skip] unless every program is installed in a system folder. An absolute path may
// name any file. List each program's Debian package in .ci/packages.
func Need(t testing.TB, programs ...string) {
	t.Helper()
	var missing []string
	for _, program := range programs {
		if _, err := os.Stat(stage.LookPath(program)); err != nil {
			missing = append(missing, program)
		}
	}
	if len(missing) > 0 {
		Skip(t, "needs %s, which make test installs", strings.Join(missing, ", "))
	}
}

// Long leaves the test out of the -short subset.
func Long(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("not in the -short subset")
	}
}

// Emulated reports whether this machine is an emulated guest, and so about 20 times slower.
var Emulated = sync.OnceValue(func() bool {
	vendor, _ := os.ReadFile("/sys/class/dmi/id/sys_vendor")
	return testing.Short() || strings.HasPrefix(string(vendor), "QEMU")
})

// Patience is how long a command or a condition may take. It is there to end a hang, and is
// far too long to say anything about speed.
func Patience() time.Duration {
	if Emulated() {
		return 4 * time.Minute
	}
	return time.Minute
}

// Eventually waits until holds returns true, and ends the test if it never does.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	if !poll(holds) {
		t.Fatalf("waited %v for %s", Patience(), what)
	}
}

func poll(holds func() bool) bool {
	deadline := time.Now().Add(Patience())
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
