// Command report condenses the output of "go test -json": a line for each package, the whole
// output of each failure, and every skipped test with its reason. It exits 1 if anything failed,
// if no test passed, if a package that has tests ran none, or if a test was skipped under CI=true.
//
// With -search, a pattern is being tried on every package, so it need match in only one.
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
)

type event struct {
	Action, Package, Test, Output string
	Elapsed                       float64
}

// noMatch is what the testing package prints when -run selects nothing. If the pattern names a
// subtest that does not exist, the parent test still runs, and passes.
const noMatch = "testing: warning: no tests to run"

type rules struct{ skipsFail, search bool }

func main() {
	search := flag.Bool("search", false, "let a package run no test, if another runs some")
	flag.Parse()
	if !report(os.Stdout, os.Stdin, rules{skipsFail: os.Getenv("CI") == "true", search: *search}) {
		os.Exit(1)
	}
}

// report reads events until they end, and says whether the run passed.
func report(w io.Writer, events io.Reader, r rules) bool {
	pending := map[string]map[string]string{} // output so far, by package and test
	tests := map[string]int{}                 // by action
	ran := map[string]bool{}                  // by package
	broken := false

	lines := bufio.NewScanner(events)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		var e event
		if json.Unmarshal(lines.Bytes(), &e) != nil {
			fmt.Fprintln(w, lines.Text())
			continue
		}
		if pending[e.Package] == nil {
			pending[e.Package] = map[string]string{}
		}
		output := pending[e.Package]
		switch ended := e.Action == "pass" || e.Action == "fail" || e.Action == "skip"; {
		case e.Action == "build-output":
			fmt.Fprint(w, e.Output)
		case e.Action == "output" && strings.HasPrefix(e.Output, noMatch):
			delete(ran, e.Package)
		case e.Action == "output" && !strings.HasPrefix(e.Output, "=== "):
			output[e.Test] += e.Output
		case ended && e.Test != "":
			tests[e.Action]++
			ran[e.Package] = true
			if e.Action != "pass" {
				fmt.Fprint(w, output[e.Test])
			}
			delete(output, e.Test)
		case e.Action == "pass" && !ran[e.Package]:
			if !r.search {
				broken = true
				fmt.Fprintf(w, "%sFAIL\t%s\tran no test\n", output[""], e.Package)
			}
		case e.Action == "pass":
			fmt.Fprintf(w, "ok  \t%s\t%.1fs\n", e.Package, e.Elapsed)
		case e.Action == "fail":
			// A panic or a timeout leaves tests that never ended; the package's own lines go last.
			broken = true
			for _, test := range slices.Backward(slices.Sorted(maps.Keys(output))) {
				fmt.Fprint(w, output[test])
			}
		}
	}
	if err := lines.Err(); err != nil {
		fmt.Fprintln(w, "cannot read the test output:", err)
		return false
	}

	fmt.Fprintf(w, "%d passed, %d failed, %d skipped\n", tests["pass"], tests["fail"], tests["skip"])
	if r.skipsFail && tests["skip"] > 0 {
		fmt.Fprintln(w, "a skipped test fails the run under CI=true")
		return false
	}
	if len(ran) == 0 || tests["pass"] == 0 {
		fmt.Fprintln(w, "no selected test passed")
		return false
	}
	return !broken && tests["fail"] == 0
}
