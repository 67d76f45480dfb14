// Package reading keeps docs/reading-list.md true.
package reading

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

const (
	maxFiles = 45
	maxLines = 6000

	// tolerance is how far the page's total may be from the truth, in percent.
	tolerance = 3

	page          = "docs/reading-list.md"
	updateCommand = "go test ./integration/reading -update"
	otherHosts    = "## Other hosts"
)

var update = flag.Bool("update", false, "rewrite "+page)

func TestMain(m *testing.M) { harness.Main(m) }

// order is the order in which to read the packages. A subpackage follows its parent unless it is
// named, and any other package comes last.
var order = []string{
	"cmd", "nsjail/option", "nsjail", "nsjail/state", "nsjail/internal/plan", "nsjail/internal/mounts",
	"nsjail/internal/hostfs", "nsjail/internal/sandbox", "nsjail/internal/backend", "nsjail/internal/wire",
	"rootfs/script", "nsjail/internal/pid1", "rootfs", "landlock", "nsjail/internal/fork", "nsjail/internal/nofile", "seccomp",
	"nsjail/internal/limits", "cgroup", "nsjail/internal",
}

func rank(file string) int {
	for dir := path.Dir(file); dir != "."; dir = path.Dir(dir) {
		if i := slices.Index(order, dir); i >= 0 {
			return i
		}
	}
	return len(order)
}

func inReadingOrder(files map[string]bool) []string {
	return slices.SortedFunc(maps.Keys(files), func(a, b string) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(path.Dir(a), path.Dir(b)), cmp.Compare(a, b))
	})
}

// A sample is the files that several runs entered. The page lists those that any run entered. Only
// one that is entered every time can fail the test, so that a timer on a busy machine cannot.
type sample struct {
	ever, always map[string]bool
}

// take samples a user's first run, which makes the state folder, and the run after it.
func (s *sample) take(t *testing.T, l launcher, caller func(*testing.T) *harness.Caller, flags ...string) {
	const users = 3
	if s.ever == nil {
		s.ever, s.always = map[string]bool{}, map[string]bool{}
	}
	times := map[string]int{}
	for range users {
		c := caller(t)
		files := l.entered(t, c, flags...)
		maps.Copy(files, l.entered(t, c, flags...))
		for file := range files {
			s.ever[file] = true
			times[file]++
			if times[file] == users {
				s.always[file] = true
			}
		}
	}
}

func TestReadingList(t *testing.T) {
	harness.Long(t)
	l := buildLauncher(t)

	// The list is for root on cgroup v1. A run without a cgroup can be made on every host.
	var usual, withoutCgroup sample
	if os.Getuid() == 0 && harness.Root(t).Layers().Cgroup == "v1" {
		usual.take(t, l, harness.Root)
	}
	withoutCgroup.take(t, l, harness.User, "--without", "cgroup")

	name := filepath.Join(harness.ModuleRoot(t), page)
	if *update {
		if usual.ever == nil {
			t.Fatal("the list can be written only by root on cgroup v1")
		}
		must(t, os.WriteFile(name, render(t, usual.ever, withoutCgroup.ever), 0o644))
	}
	text, err := os.ReadFile(name)
	must(t, err)
	list, _, _ := strings.Cut(string(text), otherHosts)
	listed := filesIn(list)
	wantListed(t, "jail /bin/true", usual.always, listed)
	wantListed(t, "jail --without cgroup /bin/true", withoutCgroup.always, filesIn(string(text)))

	lines := countLines(t, listed)
	t.Logf("the list has %d files of %d lines", len(listed), lines)
	if len(listed) > maxFiles || lines > maxLines {
		t.Errorf("the list has %d files of %d lines; the most allowed is %d and %d", len(listed), lines, maxFiles, maxLines)
	}
	stated := regexp.MustCompile(`(\d+) files of ([\d,]+) lines`).FindStringSubmatch(list)
	if stated == nil || stated[1] != strconv.Itoa(len(listed)) {
		t.Fatalf("%s lists %d files, but states %q; run %s", page, len(listed), stated, updateCommand)
	}
	statedLines, err := strconv.Atoi(strings.ReplaceAll(stated[2], ",", ""))
	must(t, err)
	wantNear(t, statedLines, lines, "the files that it lists")
	if usual.ever != nil {
		maps.DeleteFunc(listed, func(file string, _ bool) bool { return !usual.ever[file] })
		wantNear(t, statedLines, countLines(t, listed), "those of its files that a run still enters")
	}
}

func wantListed(t *testing.T, command string, entered, listed map[string]bool) {
	t.Helper()
	for _, file := range inReadingOrder(entered) {
		if !listed[file] {
			t.Errorf("%s now enters %s, which is not in %s; keep the run out of it, or run %s", command, file, page, updateCommand)
		}
	}
}

func wantNear(t *testing.T, stated, lines int, what string) {
	t.Helper()
	if 100*max(stated-lines, lines-stated) > tolerance*lines {
		t.Errorf("%s states %d lines, but %s have %d; run %s", page, stated, what, lines, updateCommand)
	}
}

func filesIn(text string) map[string]bool {
	files := map[string]bool{}
	for _, row := range regexp.MustCompile(`(?m)^\| \[.*\]\(\.\./(.*)\) \|`).FindAllStringSubmatch(text, -1) {
		files[row[1]] = true
	}
	return files
}

func countLines(t *testing.T, files map[string]bool) (lines int) {
	t.Helper()
	for file := range files {
		text, err := os.ReadFile(filepath.Join(harness.ModuleRoot(t), file))
		if err != nil {
			t.Fatalf("%v; run %s", err, updateCommand)
		}
		lines += bytes.Count(text, []byte("\n"))
	}
	return lines
}

func table(t *testing.T, files map[string]bool) string {
	rows := []string{"| File | Lines |", "|---|--:|"}
	for _, file := range inReadingOrder(files) {
		rows = append(rows, fmt.Sprintf("| [`%s`](../%[1]s) | %d |", file, countLines(t, map[string]bool{file: true})))
	}
	return strings.Join(append(rows, "| Total | "+withComma(countLines(t, files))+" |"), "\n")
}

func withComma(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%d,%03d", n/1000, n%1000)
}

func render(t *testing.T, usual, withoutCgroup map[string]bool) []byte {
	more := maps.Clone(withoutCgroup)
	maps.DeleteFunc(more, func(file string, _ bool) bool { return usual[file] })
	template, err := os.ReadFile("testdata/page.md")
	must(t, err)
	return []byte(strings.NewReplacer(
		"$FILES", strconv.Itoa(len(usual)), "$LINES", withComma(countLines(t, usual)),
		"$LIST", table(t, usual), "$MORE", table(t, more),
		"$UPDATE", updateCommand, "$TOLERANCE", strconv.Itoa(tolerance),
	).Replace(string(template)))
}
