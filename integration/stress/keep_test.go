package stress

import (
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jail/jail/integration/internal/harness"
)

// The phases of a run. A kill is timed from the start of one.
const (
	starting = iota
	editing
	ending
	storing
	phases
)

// What the state folder shows that a kill interrupted.
const (
	beforeRun    = "before the run had begun"
	inSetUp      = "during set-up"
	inProgram    = "while the program ran"
	inStoring    = "while the changes were stored"
	afterStoring = "after they were stored"
)

const editsPerRun = 12

func TestKillingLosesNoKeptEdit(t *testing.T) {
	seed := rand.Uint64()
	if text := os.Getenv("JAIL_TEST_SEED"); text != "" {
		var err error
		if seed, err = strconv.ParseUint(text, 10, 64); err != nil {
			t.Fatalf("JAIL_TEST_SEED must be a number: %v", err)
		}
	}
	t.Logf("JAIL_TEST_SEED=%d", seed)
	shares := []string{"--cow", "--in"}
	each(t, func(t *testing.T, c *harness.Caller) {
		kills := max(perCaller(t, 300)/len(holders), 1) // of each holder
		reachesAll := kills >= 50                       // a smaller run may miss a phase
		for i, kind := range holders {
			figures := map[string]int{}
			for j := range min(len(shares), kills) {
				share := shares[(i+j+min(c.UID, 1))%len(shares)] // a tiny run still has both, between its callers
				random := rand.New(rand.NewPCG(seed, uint64(c.UID<<8|i<<4|j)))
				r := keptRun{t: t, c: c, random: random, start: kind.start, share: share, figures: figures}
				lasts, _ := r.try(phases, 0) // with no kill, to learn how long each phase lasts
				for n := j; n < kills && !t.Failed(); n += len(shares) {
					phase := (editing + i + n/len(shares)) % phases
					// A kill that came too late does not count, and is tried again sooner.
					for delay, killed := time.Duration(random.Float64()*float64(lasts[phase])), false; !killed && !t.Failed(); delay /= 2 {
						_, killed = r.try(phase, delay)
					}
				}
				// Set-up is so small a part of starting that a dozen kills can all miss it.
				for n := 0; reachesAll && n < kills && figures[inSetUp] == 0 && !t.Failed(); n++ {
					r.try(starting, time.Duration(random.Float64()*float64(lasts[starting])))
				}
				if t.Failed() {
					t.Fatalf("that was %s with %s", kind.name, share)
				}
			}
			t.Logf("%s: %d kills: %v", kind.name, kills, figures)
			if reachesAll && (figures[inSetUp] == 0 || figures[inProgram] == 0 || figures[inStoring] == 0) {
				t.Errorf("the kills of %s no longer reach every phase", kind.name)
			}
		}
	})
}

// A keptRun is a way to run with --keep, tried many times.
type keptRun struct {
	t       *testing.T
	c       *harness.Caller
	random  *rand.Rand
	start   func(*testing.T, *harness.Caller, []string) holder
	share   string
	figures map[string]int
}

// try edits a new project, kills the holder some time into a phase, and checks what can be applied.
func (r keptRun) try(phase int, delay time.Duration) (lasted [phases]time.Duration, killed bool) {
	c, files := r.c, firstTree()
	files.write(c, "project")
	defer func() { c.Shell(`chmod -R u+rwX "$JAIL_HOME"; rm -rf project "$JAIL_HOME" 2>&1`).WantLines("") }()
	flags := []string{r.share, "project:/sandbox/project", "-C", "/sandbox/project", "--keep"}
	earlier := c.JSON(append(flags, "touch", "rejected")...).ID
	edits := randomEdits(r.random, files, editsPerRun)

	h := r.start(r.t, c, flags)
	finished, fired := 0, make(chan struct{})
	steps := [phases]func() bool{
		starting: h.ready,
		editing: func() bool {
			for finished < len(edits) && h.edit(edits[finished]) {
				finished++
			}
			return finished == len(edits)
		},
		ending: func() bool {
			h.end()
			return r.awaitStoring(earlier, fired)
		},
		storing: func() bool {
			killed = h.wait()
			return true
		},
	}
	for i, step := range steps {
		if i == phase {
			time.AfterFunc(delay, func() {
				h.doomed.Store(true)
				_ = h.process.Kill() // it may have just ended
				close(fired)
			})
		}
		began := time.Now()
		if !step() {
			if killed = h.wait(); i < phase {
				r.t.Fatalf("phase %d failed with no kill", i)
			}
			break
		}
		lasted[i] = time.Since(began)
	}
	if phase < phases {
		<-fired
	}

	unfinished := edit{before: edits[len(edits)-1].after, after: edits[len(edits)-1].after}
	if finished < len(edits) {
		unfinished = edits[finished]
	}
	moment := r.moment(earlier)
	r.check(earlier, moment, finished, unfinished)
	if c.WantNoProcesses(); r.t.Failed() {
		r.t.Logf("killed %v into phase %d, %s, after %d edits and before the end of %q", delay, phase, moment, finished, unfinished.script)
	} else if killed {
		r.figures[moment]++
		r.figures["edits applied"] += finished
	}
	return lasted, killed
}

// has reports whether the state folder has a match that is not the earlier run's.
func (r keptRun) has(pattern, earlier string) bool {
	found, _ := filepath.Glob(filepath.Join(r.c.JailHome, pattern))
	return slices.ContainsFunc(found, func(name string) bool { return !strings.Contains(name, earlier) })
}

const keptPattern = "kept/????????????????"

// awaitStoring looks often, since storing takes only milliseconds.
func (r keptRun) awaitStoring(earlier string, fired <-chan struct{}) bool {
	for began := time.Now(); time.Since(began) < harness.Patience(); {
		if r.has("partial/*", earlier) || r.has(keptPattern, earlier) {
			return true
		}
		select {
		case <-fired:
			return false
		case <-time.After(200 * time.Microsecond):
		}
	}
	return false
}

// moment reads from the state folder how far the run after an earlier one had come.
func (r keptRun) moment(earlier string) string {
	has := func(pattern string) bool { return r.has(pattern, earlier) }
	last, _ := os.Readlink(filepath.Join(r.c.JailHome, "kept/last"))
	switch {
	case has(keptPattern):
		return afterStoring
	case has("partial/*"):
		return inStoring
	case has("pending/*/run.json"):
		return inProgram
	case has("pending/*"), last != earlier, strings.Count(r.c.Ctl("log", "--json").Run().WantCode(0).Stdout, "\n") > 1:
		return inSetUp
	}
	return beforeRun
}

// check applies the last run, without waiting for what is left of its sandbox to die.
func (r keptRun) check(earlier, moment string, finished int, unfinished edit) {
	t, c := r.t, r.c
	var heldBack []string
	switch {
	case moment == beforeRun && finished == 0: // it has left no trace at all, so there is no later run
	case moment == inSetUp:
		c.Ctl("apply", "last").Run().Want(125, "").WantStderr("never started")
	default:
		out := c.Ctl("apply", "--json", "last").Run().WantCode(0)
		for _, held := range harness.Decode[struct{ Held []struct{ Path string } }](t, out.Stdout).Held {
			name, _ := filepath.Rel(c.Path("project"), held.Path)
			if heldBack = append(heldBack, name); !unfinished.touches(name) && !isDraft(name) {
				t.Errorf("%s was finished, but is held back: %v", name, out)
			}
			r.figures["unfinished files held back"]++
			c.Ctl("apply", "last", held.Path).Run().WantCode(0)
		}
	}
	got := readTree(c, c.Path("project"))
	if unfinished.writes != "" {
		maps.DeleteFunc(got, func(name, _ string) bool { return isDraft(name) })
	}
	if faults := unfinished.faults(got, heldBack); len(faults) > 0 {
		t.Errorf("after %d edits:\n%s", finished, strings.Join(faults[:min(len(faults), 10)], "\n"))
	}
	c.Ctl("diff", earlier).Run().WantCode(0).WantStdout("rejected")
}

// isDraft knows the temporary file of write_file.
func isDraft(name string) bool { return strings.HasPrefix(filepath.Base(name), ".jail-write-") }
