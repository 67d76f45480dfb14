package files

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// randomEdits writes a script over few names, so that edits collide. Many fail, as they may.
func randomEdits(random *rand.Rand, count int) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	name := func() string {
		parts := make([]string, 1+random.IntN(3))
		for i := range parts {
			parts[i] = pick("a", "b", "a.c", "'d e'")
		}
		return strings.Join(parts, "/")
	}
	var script strings.Builder
	for range count {
		edit := pick(
			"echo N >P", "echo N >P", "echo N >>P", "printf N >>P", `printf '\0N' >P`, "true >P", "seq N >P", "touch P",
			"mkdir -p P", "mkdir -p P", "mkdir -p P; echo N >P/Q", "rm -f P", "rm -rf P", "rm -rf P; mkdir P", "rm -rf P; echo N >P",
			"rm -rf P; ln -s t P", "test -e Q || mv -T P Q", "test -e Q || cp -RT P Q", "test -f P && mv -T P Q",
			"test -f P && chmod "+pick("600", "644", "755"), "test -d P && chmod "+pick("700", "755"), "test -f P && cp P t && cat t >P",
		)
		if strings.Contains(edit, "chmod") {
			edit += " P"
		}
		p, q := name(), name()
		if !strings.HasPrefix(q+"/", p+"/") {
			fmt.Fprintln(&script, strings.NewReplacer("N", strconv.Itoa(random.IntN(40)), "P", p, "Q", q).Replace(edit))
		}
	}
	return script.String()
}

// JAIL_TEST_SEEDS tries more seeds than the usual few.
func TestRandomEditsGiveTheSameTree(t *testing.T) {
	harness.Need(t, "git")
	seeds, err := strconv.ParseUint(os.Getenv("JAIL_TEST_SEEDS"), 10, 64)
	if err != nil || seeds == 0 {
		seeds = 6
	}
	count := 50
	if testing.Short() {
		seeds, count = 1, 12
	}
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Source(scripts)
		for seed := range seeds {
			random := rand.New(rand.NewPCG(seed, 0))
			before, edits := randomEdits(random, count), randomEdits(random, count)
			flag := []string{"--cow", "--cow", "--in"}[seed%3]
			t.Logf("seed %d, %s", seed, flag)
			c.Shell(`same_tree_every_way "$@" | is_empty`, before, edits, flag)
			c.Shell(`same_tree_in_stages "$@" | is_empty`, before, flag, edits, randomEdits(random, count/2), randomEdits(random, count/2), randomEdits(random, count/2))
		}
	})
}
