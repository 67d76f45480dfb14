package mirror

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
)

const (
	// maxDependencies and maxSteps bound a closure's packages, and the work that it holds.
	maxDependencies = 10_000
	maxSteps        = 500_000
	// maxGuesses bounds the fetches for releases that are neither the newest nor asked for.
	maxGuesses = 2_000
	// maxOlder bounds the releases read for one need, where each costs a fetch.
	maxOlder = 32

	stepsAtOnce = 8
	maxTries    = 3
)

// How far a search goes.
const (
	likely     = 0
	exhaustive = math.MaxInt
)

// A release is one version of a package. For PyPI, file says which of its files.
type release struct {
	allowlist.Package
	file string
}

// A catalog is what the upstream registries say.
type catalog interface {
	// releases lists a package's releases, newest first.
	releases(p allowlist.Package) ([]release, error)
	needs(r release) ([]allowlist.Need, error)
}

// A step of a search lists the releases that meet a need or, with read, reads one release's needs.
type step struct {
	release
	extras string
	read   bool
}

// source is the step without what makes no difference to the registry's answer.
func (s step) source() step {
	if s.extras = ""; !s.read {
		s.Version = ""
	}
	return s
}

type answer struct {
	releases []release
	needs    []allowlist.Need
}

// A closure is what the roots depend on: each version that a chain of stated
// ranges leads to. It is worked out only as far as requests call for. A request
// can change the order of that work, but only the registry adds to it.
type closure struct {
	catalog catalog
	warn    func(string)
	// turn is held by the request that is taking steps.
	turn chan struct{}

	mutex sync.Mutex
	roots []allowlist.Entry
	// needs and taken are keyed by the package with no version.
	needs map[allowlist.Package][]allowlist.Need
	taken map[allowlist.Package][]release
	// queue holds steps by rank: how many newer releases were passed over on the way there.
	queue   map[int][]step
	ranks   map[step]int
	answers map[step]answer
	failed  []step
	tries   map[step]int
	guesses int
}

func newClosure(catalog catalog, warn func(string)) *closure {
	return &closure{
		catalog: catalog, warn: warn, turn: make(chan struct{}, 1),
		needs: map[allowlist.Package][]allowlist.Need{}, taken: map[allowlist.Package][]release{},
		queue: map[int][]step{}, ranks: map[step]int{}, answers: map[step]answer{}, tries: map[step]int{},
	}
}

// extend sets the roots, unless that would drop one, whose dependencies could not be taken back.
func (c *closure) extend(roots []allowlist.Entry) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if slices.ContainsFunc(c.roots, func(old allowlist.Entry) bool { return !slices.Contains(roots, old) }) {
		return false
	}
	c.roots = roots
	for _, root := range roots {
		if !root.IsPattern() {
			c.add(allowlist.Need{Package: root.Package, Extras: root.Extras}, 0)
		}
	}
	return true
}

// meet makes a root of a package that exists, if a pattern among the roots covers it.
func (c *closure) meet(p allowlist.Package) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, root := range c.roots {
		if root.IsPattern() && root.Covers(p) {
			c.add(allowlist.Need{Package: at(p, root.Version), Extras: root.Extras}, 0)
		}
	}
}

// take notes that a client is fetching a release, whose needs it will likely ask for next.
func (c *closure) take(r release) {
	c.meet(r.Package)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	p := at(r.Package, "")
	if len(c.roots) == 0 || slices.Contains(c.taken[p], r) {
		return
	}
	c.taken[p] = append(c.taken[p], r)
	for _, need := range c.needs[p] {
		if need.Admits(r.Version) {
			c.enqueue(step{r, need.Extras, true}, 0)
		}
	}
}

// addStated adds a release's need. A version that the caller chose holds against
// it, except in Go, which reads the go.mod of every version that is required.
func (c *closure) addStated(need allowlist.Need, rank int) {
	pinned := false
	for _, root := range c.roots {
		if need.Kind != allowlist.Go && root.Version != "" && root.Covers(need.Package) {
			pinned = true
			c.add(allowlist.Need{Package: at(need.Package, root.Version), Extras: need.Extras}, rank)
		}
	}
	if !pinned {
		c.add(allowlist.Need{Package: need.Package, Extras: need.Extras}, rank)
	}
}

func (c *closure) add(need allowlist.Need, rank int) {
	p := at(need.Package, "")
	if c.needs[p] == nil && len(c.needs) >= maxDependencies {
		c.warn(fmt.Sprintf("--with-deps stopped at its limit of %d packages; give a lock file to --allow-packages", maxDependencies))
		return
	}
	isExact := need.Kind == allowlist.Go && need.Version != "" // and a pseudo-version is on no list
	if !c.enqueue(step{release{Package: need.Package}, need.Extras, isExact}, rank) || slices.Contains(c.needs[p], need) {
		return
	}
	c.needs[p] = append(c.needs[p], need)
	for _, r := range c.taken[p] {
		if need.Admits(r.Version) {
			c.enqueue(step{r, need.Extras, true}, 0)
		}
	}
}

// enqueue reports whether a step is new, or nearer than it was.
func (c *closure) enqueue(s step, rank int) bool {
	limit := maxSteps
	if rank > 0 {
		limit /= 2 // so that guesses cannot crowd out what a client is installing
	}
	if old, known := c.ranks[s]; known && old <= rank {
		return false
	} else if !known && len(c.ranks) >= limit {
		c.warn("--with-deps stopped at its limit of releases to read; give a version with each package, or a lock file to --allow-packages")
		return false
	}
	c.ranks[s], c.queue[rank] = rank, append(c.queue[rank], s)
	return true
}

// ranges returns the versions, specifiers or ranges of a package that are known to be needed.
func (c *closure) ranges(p allowlist.Package) (ranges []string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, need := range c.needs[at(p, "")] {
		ranges = append(ranges, need.Version)
	}
	return ranges
}

// search takes steps, of ranks up to depth, until a need of p's name is wanted.
func (c *closure) search(ctx context.Context, p allowlist.Package, depth int, wanted func(need allowlist.Package) bool) bool {
	found := func() bool {
		return slices.ContainsFunc(c.ranges(p), func(versions string) bool { return wanted(at(p, versions)) })
	}
	for retried := false; !found(); {
		select {
		case c.turn <- struct{}{}:
		case <-ctx.Done():
			return false
		}
		moved := found() || c.advance(p.Kind, depth)
		<-c.turn
		if !moved && (retried || !c.retry()) {
			return false
		}
		retried = retried || !moved
	}
	return true
}

// retry queues the steps that failed, and reports whether there were any.
func (c *closure) retry() bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	failed := c.failed
	c.failed = nil
	for _, s := range failed {
		c.queue[c.ranks[s]] = append(c.queue[c.ranks[s]], s)
	}
	return failed != nil
}

// advance takes a few of the nearest steps about one kind of package, and reports whether there were any.
func (c *closure) advance(kind string, depth int) bool {
	steps, unanswered := c.next(kind, depth)
	var fetches sync.WaitGroup
	for _, source := range unanswered {
		fetches.Go(func() { c.fetch(source) })
	}
	fetches.Wait()

	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, s := range steps {
		if answer, ok := c.answers[s.source()]; ok {
			c.follow(s, answer)
		} else if c.tries[s.source()] < maxTries {
			c.failed = append(c.failed, s)
		}
	}
	return steps != nil
}

// next takes steps of the lowest rank off the queue, and says what must be fetched for them.
func (c *closure) next(kind string, depth int) (steps, unanswered []step) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	rank := -1
	for r, queued := range c.queue {
		if r <= depth && (rank < 0 || r < rank) && slices.ContainsFunc(queued, func(s step) bool { return s.Kind == kind }) {
			rank = r
		}
	}
	c.queue[rank] = slices.DeleteFunc(c.queue[rank], func(s step) bool {
		if s.Kind != kind || len(unanswered) == stepsAtOnce {
			return false
		}
		steps = append(steps, s)
		if _, known := c.answers[s.source()]; known || slices.Contains(unanswered, s.source()) {
			return true
		}
		if rank > 0 && !answeredLocally(s) {
			if c.guesses++; c.guesses > maxGuesses {
				c.warn(fmt.Sprintf("--with-deps stopped looking through older versions after %d fetches; if a dependency is refused, give a lock file to --allow-packages", maxGuesses))
				c.tries[s.source()] = maxTries
				return true
			}
		}
		unanswered = append(unanswered, s.source())
		return true
	})
	if len(c.queue[rank]) == 0 {
		delete(c.queue, rank)
	}
	return steps, unanswered
}

// answeredLocally says that a step needs no fetch, since npm's index has every version's needs.
func answeredLocally(s step) bool { return s.read && s.Kind == allowlist.NPM }

func (c *closure) fetch(source step) {
	var got answer
	var err error
	if source.read {
		got.needs, err = c.catalog.needs(source.release)
	} else {
		got.releases, err = c.catalog.releases(source.Package)
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if err == nil || errors.Is(err, errNotFound) {
		c.answers[source] = got
		return
	}
	c.tries[source]++
	c.warn(fmt.Sprintf("--with-deps could not learn what %v depends on: %v", source.Package, err))
}

// follow queues what a step's answer leads to.
func (c *closure) follow(s step, answer answer) {
	rank, passed := c.ranks[s], 0
	for _, need := range answer.needs {
		if need.AppliesTo(s.extras) {
			c.addStated(need, rank)
		}
	}
	for _, r := range answer.releases {
		if read := (step{r, s.extras, true}); s.Admits(r.Version) && (passed < maxOlder || answeredLocally(read)) {
			c.enqueue(read, rank+passed)
			passed++
		}
	}
}
