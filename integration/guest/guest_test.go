// Package guest tests hosts other than this machine: cgroup v2, systemd, an older kernel, arm64
// and container engines in emulated guests, and a later release of runsc.
//
// On the host, TestGuest builds the programs and boots each guest once. In the amd64 ones the same
// test runs again as root, and does the work. It runs only with JAIL_TEST_GUEST=1. To run a part:
//
//	make test-hosts TESTFLAGS='-run Guest/6.12/situations/login'
package guest

import (
	"cmp"
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/internal/stage"
)

// A guest runs parts of the -short subsets of some black-box packages. Emulation is slow, so each
// takes only what depends on how it differs from the machine that make test runs on.
type guest struct {
	kernel  string
	systemd bool
	suites  []suite
}

// A suite is a package, and a pattern for the tests to run unless JAIL_TEST_FULL is set.
type suite struct{ name, run string }

var guests = []guest{
	// Here each cgroup comes from systemd.
	{"6.12", true, []suite{
		{"integration", "Cgroup|TestWallTime|TestCPUTime|TestMemory|TestProcessLimit|TestKillAtAnyMoment|TestNextRunSweeps|Scripts/(ending|processes)"},
		{"hosts", "TestSelftestHolds|TestDoctorAgrees"},
		{"files", "Scripts/cut-short"},
		{"sessions", sessionLimits},
		{"ordinary", "Scripts/limits"},
	}},
	// Landlock is at ABI 2, and a tmpfs cannot hold an upper layer.
	{"6.1", false, []suite{
		{"integration", ""},
		{"hosts", "TestSelftestHolds|TestDoctorAgrees|TestRefusedClone3|TestDockersDefault|TestNoProfileAllowsSetID"},
		{"files", "RandomEdits|Scripts/(cow|cut-short|disk|durable|inputs|live)|Scripts/apply/changes-are-listed"},
		{"sessions", sessionLimits},
		{"secrets", "Scripts/hiding|Scripts/git/commits-land"},
		{"audit", "Scripts/trace|Scripts/log/log-in-writable-share"},
		{"ordinary", "Scripts/(machine|shares)"},
		{"snapshots", "Scripts/scratch/runs-are-apart"},
	}},
}

const sessionLimits = "CommandsHaveEveryLayer|TestProcessLimit|TestMemory"

// pattern selects the suite's tests. Most of those of sessions and snapshots are not made for emulation.
func (s suite) pattern() string {
	if full() && s.name != "sessions" && s.name != "snapshots" {
		return ""
	}
	return s.run
}

func full() bool { return os.Getenv("JAIL_TEST_FULL") != "" }

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "probe" {
		probe()
		return
	}
	harness.Main(m)
}

func needOtherHosts(t *testing.T) {
	t.Helper()
	if os.Getenv("JAIL_TEST_GUEST") != "1" {
		harness.Skip(t, "fetches Debian packages and boots emulated guests: run make test-hosts")
	}
	harness.Need(t, "apt-get", "/usr/share/keyrings/debian-archive-keyring.gpg")
}

// unpack returns a folder that holds Debian packages.
func unpack(t *testing.T, suite, arch string, packages ...string) string {
	t.Helper()
	dir, err := stage.Unpack(t.Context(), suite, arch, packages...)
	must(t, err)
	return dir
}

func TestGuest(t *testing.T) {
	// The tests inside rearrange cgroups, so a stray variable must not be enough to start them.
	if _, err := os.Stat("/vmrun/as-user"); err == nil {
		work := map[string]func(*testing.T){containers: insideContainerHost}
		for _, guest := range guests {
			work[guest.kernel] = guest.inside
		}
		if name := os.Getenv("JAIL_GUEST"); work[name] != nil {
			t.Run(name, work[name])
			return
		}
	}
	needOtherHosts(t)
	if runtime.GOARCH != "amd64" {
		harness.Skip(t, "the guests run this machine's own programs, and are amd64")
	}
	harness.Need(t, "qemu-system-x86_64", "busybox", "cpio", "xz", "zstd", "mke2fs", "/lib/systemd/systemd", "dbus-daemon")
	bin := buildPrograms(t)
	// again is the command that runs this test in a guest.
	again := func(name string, env ...string) []string {
		return slices.Concat([]string{"env", "JAIL_GUEST=" + name, "JAIL_TEST_BIN=" + bin, "CI=" + os.Getenv("CI"), "JAIL_TEST_FULL=" + os.Getenv("JAIL_TEST_FULL")}, env,
			[]string{filepath.Join(bin, "guest.test"), "-test.v", "-test.run=" + cmp.Or(flag.Lookup("test.run").Value.String(), "TestGuest")})
	}
	for _, guest := range guests {
		t.Run(guest.kernel, func(t *testing.T) {
			t.Parallel()
			args := []string{"--kernel", guest.kernel}
			if guest.systemd {
				args = append(args, "--systemd")
			}
			boot(t, append(args, again(guest.kernel)...))
		})
	}
	t.Run(containers, func(t *testing.T) {
		t.Parallel()
		boot(t, again(containers, unpackEngines(t)...))
	})
	t.Run("arm64", testArm64)
}

// buildPrograms returns a folder, open to every user, with jail, jailctl and the test programs.
func buildPrograms(t *testing.T) string {
	bin, err := stage.TempDir("jail-guest-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(bin)) })
	from, err := stage.Binaries(bin)
	must(t, err)
	for _, name := range []string{"jail", "jailctl"} {
		if _, err := os.Stat(filepath.Join(from, name)); err == nil && from != bin {
			must(t, stage.CopyProgram(filepath.Join(from, name), filepath.Join(bin, name)))
		}
	}
	build := exec.Command("go", "test", "-c", "-vet=off", "-ldflags=-s", "-o", bin+"/", ".", "..", "../../cgroup")
	for _, suite := range guests[1].suites[1:] {
		build.Args = append(build.Args, "../"+suite.name)
	}
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	programs, err := filepath.Glob(bin + "/*")
	must(t, err)
	for _, program := range programs {
		must(t, os.Chmod(program, 0o755))
	}
	return bin
}

// exitFrozen is vmrun's status when the emulated machine itself stops.
const exitFrozen = 123

func boot(t *testing.T, args []string) {
	err := bootOnce(t, args)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == exitFrozen {
		err = bootOnce(t, args)
	}
	if err != nil {
		t.Errorf("the guest failed: %v", err)
	}
}

func bootOnce(t *testing.T, args []string) error {
	vmrun, err := filepath.Abs("vmrun")
	must(t, err)
	cmd := exec.CommandContext(t.Context(), vmrun, args...)
	cmd.Dir = "/" // the guest's user may be unable to reach the checkout
	cmd.Env = append([]string{"VMRUN_TIMEOUT=1200", "VMRUN_MEM=2048"}, os.Environ()...)
	cmd.Stdout = t.Output()
	cmd.Stderr = cmd.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = time.Minute
	return cmd.Run()
}

// inside is the guest's side.
func (g guest) inside(t *testing.T) {
	t.Run("cgroup", func(t *testing.T) {
		runSuite(t, "as-user", "env", "CI=true", program("cgroup.test"))
		runSuite(t, "env", "CI=true", program("cgroup.test"), "-test.run=Beneath|ReadBack|Abandoned")
	})
	t.Run("situations", func(t *testing.T) {
		if g.systemd {
			trySituations(t, withSystemd)
			t.Run("stopping the caller's unit", testScopeStopsWithUnit)
		} else {
			trySituations(t, withoutSystemd)
		}
	})
	t.Run("readback", func(t *testing.T) {
		t.Run("root", func(t *testing.T) { testLauncherLimitsReadBack(t) })
		t.Run("user", func(t *testing.T) { testLauncherLimitsReadBack(t, "as-user") })
	})
	for _, suite := range g.suites {
		t.Run(suite.name, func(t *testing.T) {
			runSuite(t, "as-user", "env", "CI="+os.Getenv("CI"), "JAIL_TEST_BIN="+program(""), "JAIL_PACKAGED=/scratch",
				program(suite.name+".test"), "-test.short", "-test.run="+suite.pattern(), "-test.skip=BadLimits")
		})
	}
	if !g.systemd {
		t.Run("v1", testV1Layouts) // last, since it takes controllers from v2
	}
}

// runSuite runs a test program, whose output is just its failures.
func runSuite(t *testing.T, argv ...string) {
	var out strings.Builder
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout = io.MultiWriter(t.Output(), &out)
	cmd.Stderr = cmd.Stdout
	if err := cmd.Run(); err != nil || strings.Contains(out.String(), "no tests to run") {
		t.Errorf("%s: %v", strings.Join(argv, " "), err)
	}
}

func program(name string) string { return filepath.Join(os.Getenv("JAIL_TEST_BIN"), name) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
