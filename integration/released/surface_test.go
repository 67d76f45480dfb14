package released

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

var update = flag.Bool("update", false, "add what is new to the lists in testdata/surface; nothing is ever removed")

// A surface is a set of promises to users, each a line of text.
type surface map[string]bool

func (s surface) add(format string, args ...any) { s[fmt.Sprintf(format, args...)] = true }

func listPath(name string) string { return "testdata/surface/" + name + ".txt" }

func readList(t *testing.T, name string) surface {
	t.Helper()
	text, err := os.ReadFile(listPath(name))
	if err != nil {
		t.Fatal(err)
	}
	listed := surface{}
	for line := range strings.Lines(string(text)) {
		listed[strings.TrimSuffix(line, "\n")] = true
	}
	return listed
}

func (s surface) minus(other surface) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s)), func(line string) bool { return other[line] })
}

// TestSurfaceOnlyGrows compares what the programs and the library offer with the lists.
func TestSurfaceOnlyGrows(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	for name, find := range map[string]func(*testing.T, surface){
		"api": findAPI, "commands": findCommands, "exit-statuses": findExitStatuses, "json": findJSON, "mcp": findTools,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			listed, found := readList(t, name), surface{}
			find(t, found)
			if gone := listed.minus(found); len(gone) > 0 {
				t.Errorf("users rely on these, which were removed or changed; put them back:\n%s", strings.Join(gone, "\n"))
			}
			switch added := found.minus(listed); {
			case len(added) == 0:
			case *update && !t.Failed():
				lines := slices.Sorted(maps.Keys(found))
				if err := os.WriteFile(listPath(name), []byte(strings.Join(lines, "\n")+"\n"), 0o644); err != nil {
					t.Fatal(err)
				}
			default:
				t.Errorf("these are new; to promise them for good, run go test ./integration/released -update:\n%s", strings.Join(added, "\n"))
			}
		})
	}
}
