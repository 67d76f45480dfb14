package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

func init() {
	register("cache", "a second go test with --cache go, against a warm one outside", cachedGoTest)
}

// The project is a copy of some of Go's own packages, with their tests, so that nothing is fetched.
func cachedGoTest(b *bench) error {
	const rounds = 9
	b.env = append(b.env, "GOTOOLCHAIN=local", "GOPROXY=off")
	goRoot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return fmt.Errorf("find go: %w", err)
	}
	goProgram := filepath.Join(strings.TrimSpace(string(goRoot)), "bin/go")
	for _, pkg := range []string{"container/heap", "container/list", "container/ring", "encoding/ascii85", "encoding/base32", "encoding/csv", "encoding/hex", "html", "text/scanner", "text/tabwriter"} {
		if err := os.CopyFS(filepath.Join(b.dir, pkg), os.DirFS(filepath.Join(goProgram, "../../src", pkg))); err != nil {
			return err
		}
	}
	// It imports Go's internal packages, as no other module may.
	if err := os.RemoveAll(filepath.Join(b.dir, "html/template")); err != nil {
		return err
	}
	if err := b.write("go.mod", "module example.test/project\n\ngo 1.24\n"); err != nil {
		return err
	}
	jail := []string{b.jail, "--cow", ".", "--tool", goProgram, "--cache", "go", "--cpus", "0"}
	for _, flags := range [][]string{{"-count=1"}, nil} {
		test := slices.Concat([]string{goProgram, "test"}, flags, []string{"./..."})
		title := strings.Join(append([]string{"go test"}, flags...), " ")
		times, err := race(rounds, b.contender(title, test...), b.contender("jail "+title, slices.Concat(jail, test)...))
		if err != nil {
			return fmt.Errorf("%s: %w", title, err)
		}
		atMost(title+", inside to outside", ratio(times["jail "+title], times[title]), 1.2, "x")
	}
	note("with -count=1 the tests are linked and run; without, go only finds that nothing has changed")
	return nil
}
