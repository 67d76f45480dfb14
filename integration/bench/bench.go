package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/jail/jail/integration/internal/stage"
)

// A bench is what one benchmark works with.
type bench struct {
	jail, jailctl string
	dir           string // an empty working folder, removed afterwards
	env           []string
}

func newBench(bin, top string) (*bench, error) {
	b := &bench{jail: filepath.Join(bin, "jail"), jailctl: filepath.Join(bin, "jailctl"), dir: filepath.Join(top, "cwd")}
	home := filepath.Join(top, "home")
	b.env = []string{"PATH=" + stage.Path, "LANG=C.UTF-8", "HOME=" + home, "JAIL_HOME=" + filepath.Join(home, "jail")}
	if err := os.MkdirAll(b.dir, 0o755); err != nil {
		return nil, err
	}
	return b, os.Mkdir(home, 0o755)
}

func (b *bench) command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = b.dir, b.env
	return cmd
}

// write makes a file in the working folder, with the folders above it.
func (b *bench) write(name, content string) error {
	file := filepath.Join(b.dir, name)
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	return os.WriteFile(file, []byte(content), 0o755)
}

// makeTree makes a folder of empty files, each at the path that place gives for its number.
func (b *bench) makeTree(name string, files int, place func(file int) string) error {
	for file := range files {
		if err := b.write(filepath.Join(name, place(file)), ""); err != nil {
			return err
		}
	}
	return os.MkdirAll(filepath.Join(b.dir, name), 0o755)
}

// A contender is one of the things that a race compares.
type contender struct {
	name string
	run  func() error
}

// contender runs argv with every stream on /dev/null, since reading them would be timed too.
func (b *bench) contender(name string, argv ...string) contender {
	return contender{name, func() error {
		err := b.command(argv...).Run()
		if err != nil {
			var again bytes.Buffer
			cmd := b.command(argv...)
			cmd.Stderr = &again
			_ = cmd.Run() // only for its message
			return fmt.Errorf("%w: %s", err, bytes.TrimSpace(again.Bytes()))
		}
		return nil
	}}
}

// race times the contenders in turn, and prints and returns the median of each, by name.
// A first round warms the caches and is not counted.
func race(rounds int, contenders ...contender) (map[string]time.Duration, error) {
	times := make([][]time.Duration, len(contenders))
	for round := range rounds + 1 {
		// Shuffled, since the kernel tears a sandbox down at the cost of whoever runs next.
		for _, i := range rand.Perm(len(contenders)) {
			began := time.Now()
			if err := contenders[i].run(); err != nil {
				return nil, fmt.Errorf("%s: %w", contenders[i].name, err)
			}
			if round > 0 {
				times[i] = append(times[i], time.Since(began))
			}
		}
	}
	medians := map[string]time.Duration{}
	for i, c := range contenders {
		slices.Sort(times[i])
		at := func(quarter int) time.Duration { return times[i][rounds*quarter/4] }
		medians[c.name] = at(2)
		fmt.Printf("  %-36s %9.2f ms   median of %d, quartiles %.2f to %.2f\n", c.name, ms(at(2)), rounds, ms(at(1)), ms(at(3)))
	}
	return medians, nil
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }

func ratio(a, b time.Duration) float64 { return float64(a) / float64(b) }

// atMost prints a figure beside the most that it should be.
func atMost(name string, figure, target float64, unit string) {
	printTarget(name, figure, "at most", target, unit, figure <= target)
}

func printTarget(name string, figure float64, bound string, target float64, unit string, met bool) {
	verdict := "MISSED"
	if met {
		verdict = "met"
	}
	fmt.Printf("  %-36s %9.2f %-4s target %s %g %s: %s\n", name, figure, unit, bound, target, unit, verdict)
}

// note prints what a reader needs to know to trust, or doubt, a figure.
func note(format string, args ...any) {
	fmt.Printf("  ("+format+")\n", args...)
}

func describeMachine() {
	load, _, _ := strings.Cut(firstLine("/proc/loadavg", ""), " ")
	fmt.Printf("Linux %s, %d CPUs (%s), load %s\n", firstLine("/proc/sys/kernel/osrelease", ""),
		runtime.NumCPU(), firstLine("/proc/cpuinfo", "model name\t:"), load)
}

// firstLine returns the rest of the first line of file that starts with prefix, or "".
func firstLine(file, prefix string) string {
	data, _ := os.ReadFile(file)
	for line := range strings.Lines(string(data)) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			return strings.TrimSpace(rest)
		}
	}
	return ""
}
