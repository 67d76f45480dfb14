package nsjail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/treerecord"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
)

// history is what a run reads from the records of earlier ones, and what it adds to them.
type history struct {
	records map[string]*treerecord.Record
	// learned holds facts by the path that they were found in.
	learned map[string][]treerecord.Fact
	// redirected are the caller's paths that a symlink, perhaps a program's, leads elsewhere in its own tree.
	redirected []string
}

// changeablePaths lists the resolved host paths where the program's writes land, at once or by jailctl apply.
func (s *spec) changeablePaths() (paths []string) {
	for _, share := range s.shares {
		if share.Source.Path != "" && share.Writable && (share.Kind == rootfs.Share || s.policy.Keep) {
			paths = append(paths, share.Source.Path)
		}
	}
	for _, in := range s.files.inputs {
		if s.policy.Keep {
			paths = append(paths, in.source.Path)
		}
	}
	if s.guards.outDir != "" {
		paths = append(paths, s.guards.outDir)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func treeStore() (treerecord.Store, error) {
	dir, err := state.Trees.Path()
	return treerecord.Store(dir), err
}

func (s *spec) checkRecords(err error) {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		s.guards.succeeded(failure.Path, err)
	} else if err != nil {
		s.guards.refuse("%w", err)
	}
}

// recordsAbove returns the records of a resolved host path and of the folders above it, innermost first.
func (s *spec) recordsAbove(name string) (records []*treerecord.Record) {
	store, err := treeStore()
	if s.guards.records == nil {
		s.guards.records = map[string]*treerecord.Record{}
	}
	for ; err == nil && len(name) > 1; name = path.Dir(name) {
		// Absence is not cached: another run may be about to start.
		if s.guards.records[name] == nil {
			s.guards.records[name], err = store.At(name)
			s.checkRecords(err)
		}
		if record := s.guards.records[name]; record != nil {
			records = append(records, record)
		}
	}
	return records
}

// recall returns what earlier runs found in the changeable folders that overlap a resolved one.
func (s *spec) recall(top string) (facts []treerecord.Fact) {
	store, err := treeStore()
	if err != nil {
		return nil // so no run could write one
	}
	beneath, err := store.Beneath(top)
	s.checkRecords(err)
	for _, record := range slices.Concat(s.recordsAbove(top), beneath) {
		facts = append(facts, record.Facts...)
		s.noteRecord(store, string(record.Top))
	}
	return facts
}

// learn adds a fact to the record of each changeable folder that overlaps origin.
func (s *spec) learn(origin string, fact treerecord.Fact) {
	if s.guards.learned == nil {
		s.guards.learned = map[string][]treerecord.Fact{}
	}
	s.guards.learned[origin] = append(s.guards.learned[origin], fact)
}

// writtenIn returns the folder in which an earlier run's program could have made
// a file or symlink say text. It is empty if none could, or if the file said so before that.
func (s *spec) writtenIn(name, text string) string {
	original := treerecord.NewFact(treerecord.Original, name, text)
	for _, record := range s.recordsAbove(name) {
		if !slices.Contains(record.Facts, original) {
			return string(record.Top)
		}
	}
	s.learn(name, original)
	return ""
}

// rememberTrees has each changeable folder recorded before the program starts.
func (s *spec) rememberTrees(trees []*treeGuard) {
	for _, top := range s.changeablePaths() {
		s.recordsAbove(top)
		record := s.guards.records[top]
		for _, tree := range trees {
			if record == nil && tree.top == top {
				tree.learnOriginals()
			}
		}
		facts := s.newFacts(top, record)
		store, err := treeStore()
		switch {
		case err != nil:
			s.unconfine(forgetting(top) + err.Error())
			continue
		case len(facts) == 0 && record == nil && s.policy.Audit == auditOff && rootfs.Within(resolveLoosely(string(store)), top):
			s.unconfine(forgetting(top) + "it holds jail's state, and --audit off adds no file there")
			continue
		case len(facts) > 0 || record == nil:
			s.onPrepare = append(s.onPrepare, func(r *run) error {
				r.addRecord(store, top, facts)
				return nil
			})
		}
		s.noteRecord(store, top)
	}
}

func (s *spec) noteRecord(store treerecord.Store, top string) {
	if note := store.File(top) + " records that a program could change " + top + ", and what stays hidden there"; !slices.Contains(s.notes, note) {
		s.notes = append(s.notes, note)
	}
}

func forgetting(top string) string {
	return "later runs will not know that the program could change " + top + ": "
}

func (g *treeGuard) learnOriginals() {
	for _, name := range g.originals {
		if text, err := os.Readlink(name); err == nil {
			g.learn(name, treerecord.NewFact(treerecord.Original, name, text))
		} else if path.Base(name) == ".git" {
			g.learn(name, treerecord.NewFact(treerecord.Original, name, new(inspector).readPointer(name)))
		} else if errors.Is(err, unix.EINVAL) {
			g.learn(name, treerecord.NewFact(treerecord.Original, name, versionsText(g.guards.versionsIn(name))))
		}
	}
}

// newFacts lists what the record of a folder, which may be nil, has yet to get.
func (s *spec) newFacts(top string, record *treerecord.Record) (facts []treerecord.Fact) {
	has := map[treerecord.Fact]bool{}
	if record != nil {
		for _, fact := range record.Facts {
			has[fact] = true
		}
	}
	for origin, learned := range s.guards.learned {
		for _, fact := range learned {
			if overlaps(origin, top) && !has[fact] && (record == nil || fact.Kind != treerecord.Original) {
				facts = append(facts, fact)
			}
		}
	}
	return facts
}

// addRecord lets the run go on without a record, as it does without a log.
func (r *run) addRecord(store treerecord.Store, top string, facts []treerecord.Fact) {
	forgotten := 0
	_, err := state.Trees.Make()
	if err == nil {
		forgotten, err = store.Add(top, facts)
	}
	if err != nil {
		r.unconfine(forgetting(top) + err.Error())
		r.report(forgetting(top) + err.Error())
	}
	if forgotten > 0 {
		r.report(fmt.Sprintf("jail remembers %d folders that a program could change, so it has forgotten the %d with the least to hide", treerecord.MaxRecords, forgotten))
	}
}
