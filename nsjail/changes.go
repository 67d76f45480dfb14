package nsjail

import (
	"cmp"
	"fmt"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/rootfs/workspace"
)

// A Change is a difference that the program made to a copy-on-write share or an input.
type Change struct {
	// Kind is "added", "modified" or "deleted".
	Kind string `json:"kind"`
	// Path is where the file is, or would be, on the host.
	Path string `json:"path"`
}

// maxListedChangeBytes bounds the paths in [Result.Changes]. The program chooses
// them, and the supervisor holds them outside the memory limit.
const maxListedChangeBytes = 8 << 20

func (s *spec) resolveChanges() {
	if s.policy.Keep {
		s.notes = append(s.notes, "changes are kept for jailctl diff, apply and discard")
	}
	s.placeLayers()
	s.onPrepare = append(s.onPrepare, (*run).prepareTrees)
}

// markLast comes before anything can refuse or kill a run that was asked to keep.
func (r *run) markLast() error {
	if !r.cmd.Policy.Keep {
		return nil
	} else if err := kept.MarkLast(r.result.ID); err != nil {
		return fmt.Errorf("--keep: %w", err)
	}
	return nil
}

func (r *run) prepareTrees() (err error) {
	f := &r.files
	if r.policy.Keep {
		if f.pending, err = kept.Begin(r.result.ID); err != nil {
			return fmt.Errorf("--keep: %w; free some space there, or set JAIL_HOME", err)
		}
		r.spawn.CutLog = f.pending.CutLog
		r.atClose(func() {
			if !f.leftPending {
				_ = kept.Remove(f.pending.Dir.Name()) // the next run clears what this one cannot
			}
			f.pending.Close()
		})
	}
	if f.onDisk {
		if err := r.makeLayers(); err != nil {
			return fmt.Errorf("make the layers for the changes: %w", err)
		}
	}
	f.changes = workspace.Run{ID: r.result.ID, Began: time.Now(), MaxBytes: r.limits.DiskBytes, CutLog: r.spawn.CutLog, CutPrefix: r.bareScratch()}
	r.atEnd(r.concludeTrees) // ahead of the outputs, which may land in a tree
	r.atClose(func() {
		for _, tree := range f.changes.Trees {
			tree.Close()
		}
	})
	return nil
}

// watchTrees follows the copies, and is the last thing before the program can write to them.
func (r *run) watchTrees() error {
	f := &r.files
	for _, tree := range f.changes.Trees {
		if err := tree.Hold(); err != nil {
			return err
		}
	}
	if f.pending != nil {
		f.changes.Protected = r.protectedPaths()
		if f.onDisk {
			if err := f.pending.Record(&f.changes); err != nil {
				return fmt.Errorf("--keep: %w; free some space there, or set JAIL_HOME", err)
			}
		}
		r.readBaselines()
		f.cuts = &cutWatch{run: r, proc: r.procReader(), disk: cmp.Or(f.layers, r.ready.Stage), lookedAt: time.Now()}
		f.pollers = append(f.pollers, r.pollWhileBusy(func() time.Duration {
			began := time.Now()
			f.cuts.look(false)
			return max(maxDiskPause, 20*time.Since(began))
		}))
	}
	if f.onDisk && r.limits.DiskBytes > 0 {
		f.disk = newDiskWatch(r)
		f.pollers = append(f.pollers, r.pollWhileBusy(func() time.Duration {
			_, pause := f.disk.look(false)
			return pause
		}))
	}
	return nil
}

// pollWhileBusy polls from the program's start, and rests while a session has no process.
func (r *run) pollWhileBusy(look func() time.Duration) *poller {
	proc := r.procReader()
	return startPolling(untilWoken, func() time.Duration {
		idle := r.spawn.Resident && len(proc.Processes()) == 0
		if pause := look(); !idle {
			return pause
		}
		return untilWoken
	})
}

// readBaselines returns once a small project is read. A larger one is read beside the program.
func (r *run) readBaselines() {
	const firstNames, firstBytes = 256, 1 << 20
	f := &r.files
	var stopped atomic.Bool
	started, done := make(chan struct{}), make(chan struct{})
	letStart := sync.OnceFunc(func() { close(started) })
	go func() {
		defer close(done)
		defer letStart()
		for _, tree := range f.overlays {
			tree.ReadBaseline(f.changes.Began, func(names int, size int64) bool {
				if names > firstNames || size > firstBytes {
					letStart()
				}
				return !stopped.Load()
			})
		}
		if f.onDisk && len(f.overlays) > 0 {
			f.pending.RecordBaselines(&f.changes)
		}
	}()
	<-started
	f.baselines, f.stopBaselines = done, func() { stopped.Store(true) }
}

// concludeTrees lists the changes and keeps them, once every process is dead.
func (r *run) concludeTrees() {
	f := &r.files
	for _, poller := range f.pollers {
		poller.stop()
	}
	if f.baselines != nil {
		f.stopBaselines()
		<-f.baselines
	}
	if !r.launched {
		return
	}
	if f.cuts != nil {
		f.cuts.look(false)
	}
	if f.disk != nil {
		if f.disk.look(true); f.disk.hit {
			r.result.hit(limitDisk)
		}
	}
	var list changeList
	var err error
	if r.policy.Keep {
		err = r.keepChanges(&list)
	} else {
		err = r.compareTrees(&list)
	}
	if r.result.Changes, r.result.ChangesOmitted = list.finish(); r.result.ChangesOmitted > 0 {
		r.report(fmt.Sprintf("the result lists only the first %d changes, and leaves out %d", len(r.result.Changes), r.result.ChangesOmitted))
	}
	if err != nil {
		r.lose(err)
	}
}

// compareTrees compares every tree with the host, in a room that may still be alive.
func (r *run) compareTrees(list *changeList) error {
	if r.files.baselines != nil {
		<-r.files.baselines
	}
	r.files.comparing.Lock()
	defer r.files.comparing.Unlock()
	leftBehind, err := r.files.changes.Compare(nil, list.add)
	r.reportAll(leftBehind)
	return err
}

// keepChanges holds the changes under the run's ID.
func (r *run) keepChanges(list *changeList) error {
	f := &r.files
	leftBehind, err := kept.Store(&f.changes, list.add)
	switch r.reportAll(leftBehind); {
	case err == nil:
		return nil
	case !f.onDisk:
		return fmt.Errorf("--keep: the changes could not be kept: %w", err)
	}
	f.leftPending = true
	_ = f.pending.Record(&f.changes) // it has a renamed folder's new name, and the old record stays if it fails
	r.report(fmt.Sprintf("the changes stay where the program wrote them, for jailctl diff %s, because they could not be stored: %v", r.result.ID, err))
	*list = changeList{}
	if err := r.compareTrees(list); err != nil {
		return fmt.Errorf("the changes are kept, but could not be listed: %w", err)
	}
	return nil
}

// A changeList gathers the changes for a result.
type changeList struct {
	changes []Change
	// latest waits for the next change: a folder that was added or deleted is left out if what it holds says so.
	latest         Change
	bytes, omitted int
}

func (l *changeList) add(root string, change workspace.Change) {
	next := Change{"modified", path.Join(root, string(change.Path))}
	if change.Old == nil {
		next.Kind = "added"
	} else if change.New == nil {
		next.Kind = "deleted"
	}
	if l.latest.Kind == "modified" || !strings.HasPrefix(next.Path, l.latest.Path+"/") {
		l.flush()
	}
	l.latest = next
}

func (l *changeList) flush() {
	const overhead = 32
	if l.latest.Kind == "" {
		return
	} else if l.bytes += len(l.latest.Path) + overhead; l.bytes > maxListedChangeBytes {
		l.omitted++
	} else {
		l.changes = append(l.changes, l.latest)
	}
}

func (l *changeList) finish() (changes []Change, omitted int) {
	l.flush()
	return append([]Change{}, l.changes...), l.omitted
}
