// Command bench measures jail against bare runs and against its peers.
//
//	bench [NAME...]
//
// It runs the named benchmarks, or all of them. Started as root, it runs them as root and then as
// an ordinary user. Contenders take turns within a benchmark, so a ratio holds on a busy machine
// where a time does not. A missed target is printed; only an error fails the run.
//
// A benchmark is a file that calls [register] from its init function.
package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/jail/jail/integration/internal/stage"
)

type benchmark struct {
	title string
	run   func(*bench) error
}

var benchmarks = map[string]benchmark{}

func register(name, title string, run func(*bench) error) {
	benchmarks[name] = benchmark{title, run}
}

// asUser marks the copy of this program that root starts.
const asUser = "JAIL_BENCH_AS_USER"

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(names []string) error {
	all := slices.Sorted(maps.Keys(benchmarks))
	for _, name := range names {
		if !slices.Contains(all, name) {
			return fmt.Errorf("no benchmark is named %q; choose from: %s", name, strings.Join(all, " "))
		}
	}
	if len(names) == 0 {
		names = all
	}

	top, err := stage.TempDir("jail-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(top)
	bin, err := install(top)
	if err != nil {
		return err
	}
	if os.Getenv(asUser) == "" {
		describeMachine()
	}

	var errs []error
	for _, name := range names {
		fmt.Printf("\n%s, as uid %d: %s\n", name, os.Getuid(), benchmarks[name].title)
		b, err := newBench(bin, filepath.Join(top, "run-"+name))
		if err == nil {
			err = benchmarks[name].run(b)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	}
	if os.Getuid() == 0 {
		errs = append(errs, rerunAsUser(top, bin, names))
	}
	return errors.Join(errs...)
}

// install returns a folder with copies of the programs. A file that the linker has
// just written is cached in small pages, and starts a few percent slower than an installed one.
func install(top string) (string, error) {
	bin, err := stage.Binaries(top)
	if err != nil || os.Getenv(asUser) != "" {
		return bin, err
	}
	installed := filepath.Join(top, "installed")
	return installed, errors.Join(os.Mkdir(installed, 0o755),
		stage.CopyProgram(bin+"/jail", installed+"/jail"), stage.CopyProgram(bin+"/jailctl", installed+"/jailctl"))
}

// rerunAsUser changes user once, so that no timing includes the change.
func rerunAsUser(top, bin string, names []string) error {
	self := filepath.Join(top, "bench")
	if err := stage.CopyProgram("/proc/self/exe", self); err != nil {
		return err
	}
	cmd := exec.Command(self, names...)
	cmd.Dir = top
	cmd.Env = append(os.Environ(), asUser+"=1", "JAIL_TEST_BIN="+bin)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: stage.User, Gid: stage.User}}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("as uid %d: %w", stage.User, err)
	}
	return nil
}
