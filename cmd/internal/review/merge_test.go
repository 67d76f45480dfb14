package review

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestMergeText(t *testing.T) {
	lines := func(letters string) string { return strings.ReplaceAll(letters, " ", "\n") }
	for _, c := range []struct {
		name, base, ours, theirs, want string
		conflictLine                   int
	}{
		{"apart", "a b c ", "A b c ", "a b C ", "A b C ", 0},
		{"the same edit", "a b c d ", "a B c d ", "a B c D ", "a B c D ", 0},
		{"no final newline", "a b c", "A b c", "a b c d", "A b c d", 0},
		{"CRLF", "a\r b\r c\r ", "A\r b\r c\r ", "a\r b\r ", "A\r b\r ", 0},
		{"all deleted", "a b c ", "b c ", "b c ", "b c ", 0},
		{"the same line", "a b c ", "a B c ", "a X c ", "", 2},
		{"neighbours", "a b c ", "a B c ", "a b C ", "", 3},
		{"two insertions at one place", "a b ", "a x b ", "a y b ", "", 2},
		{"an insertion in what is deleted", "a b c d ", "a d ", "a b x c d ", "", 3},
		{"both fill an empty file", "", "a ", "b ", "", 1},
	} {
		got, line := mergeText(lines(c.base), lines(c.ours), lines(c.theirs))
		if got != lines(c.want) || line != c.conflictLine {
			t.Errorf("%s: got %q and line %d", c.name, got, line)
		}
	}
}

// edited changes a few places in a text whose blank lines and braces repeat, as those of code do.
func edited(random *rand.Rand, lines []string) []string {
	lines = slices.Clone(lines)
	for range 1 + random.IntN(2) {
		at := random.IntN(len(lines) - 3)
		lines = slices.Replace(lines, at, at+random.IntN(3), block(random)[:random.IntN(4)]...)
	}
	return lines
}

func block(random *rand.Rand) []string {
	return []string{fmt.Sprintln("func", random.Int()), "}\n", "\n"}
}

func code(random *rand.Rand) (lines []string) {
	for range 12 {
		lines = append(lines, block(random)...)
	}
	return lines
}

func TestMergeAgreesWithGit(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("needs git")
	}
	const cases = 200
	random, dir, compared := rand.New(rand.NewPCG(1, 2)), t.TempDir(), 0
	for range cases {
		base := code(random)
		texts := map[string]string{"base": strings.Join(base, ""), "ours": strings.Join(edited(random, base), ""), "theirs": strings.Join(edited(random, base), "")}
		got, line := mergeText(texts["base"], texts["ours"], texts["theirs"])
		if line > 0 {
			continue
		}
		for name, text := range texts {
			must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		git := exec.Command("git", "merge-file", "-p", "ours", "base", "theirs")
		git.Dir = dir
		if want, err := git.Output(); err == nil {
			compared++
			if got != string(want) {
				t.Errorf("%q\ngot  %q\nwant %q", texts, got, want)
			}
		}
	}
	if compared < cases/2 {
		t.Errorf("only %d of %d were merged by both", compared, cases)
	}
}

// A program may have seen the host's edit, and a file may have been merged already.
func TestMergeMakesNoEditTwice(t *testing.T) {
	random, merged := rand.New(rand.NewPCG(3, 4)), 0
	for range 5000 {
		lines := code(random)
		base, ours, theirs := strings.Join(lines, ""), strings.Join(edited(random, lines), ""), strings.Join(edited(random, lines), "")
		once, line := mergeText(base, ours, theirs)
		if line > 0 {
			continue
		}
		if twice, line := mergeText(base, once, theirs); line == 0 {
			merged++
			if twice != once {
				t.Fatalf("base %q\nours %q\ntheirs %q\nonce  %q\ntwice %q", base, ours, theirs, once, twice)
			}
		}
	}
	if merged < 2500 {
		t.Errorf("only %d were merged a second time", merged)
	}
}

func FuzzMergeText(f *testing.F) {
	f.Add("a\nb\na\nb\n", "a\nb\nc\na\nb\na\nb")
	f.Fuzz(func(t *testing.T, base, version string) {
		for _, other := range []string{base, version} {
			if got, line := mergeText(base, other, version); got != version || line > 0 {
				t.Errorf("got %q and line %d", got, line)
			}
		}
	})
}
