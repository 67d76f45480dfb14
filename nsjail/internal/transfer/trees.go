package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/limits"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

// Trees fills the copies and watches the overlays that a program is given, and
// afterwards lists what it changed in them. With Keep it stores the changes for review.
type Trees struct {
	Plan *plan.Plan
	View *mounts.View
	// Origin, if set, is what the trees start from.
	Origin *Origin
	Keep   bool
	// Gitignore and Exclude say what is left out of the changes.
	Gitignore bool
	Exclude   []string

	recorder *sandbox.Recorder
	run      workspace.Run
	overlays []*workspace.Tree
	// walking lets one caller at a time walk the trees, since a walk may change their modes for a moment.
	walking sync.Mutex
	// layers, in the state folder, may take the stage's place. removeLayers is for those that are not pending.
	layers       *os.File
	removeLayers func()
	// pending is set with Keep. stillPending says that it has the changes even when the run is over.
	pending      *kept.Pending
	stillPending bool
	// baselines is closed once they are read, which stopBaselines cuts short.
	baselines     chan struct{}
	stopBaselines atomic.Bool
	disk          *limits.Disk
	cuts          *cutWatch
}

// Open makes what must outlive a killed run.
func (t *Trees) Open(handles *sandbox.Handles, recorder *sandbox.Recorder) (err error) {
	t.recorder = recorder
	if t.Keep {
		if t.pending, err = kept.Begin(t.Plan.ID); err != nil {
			return fmt.Errorf("--keep: %w; free some space there, or set JAIL_HOME", err)
		}
		handles.CutLog = t.pending.CutLog
	}
	if t.View.LayersOnDisk() {
		if err := t.makeLayers(); err != nil {
			return fmt.Errorf("make the layers for the changes: %w", err)
		}
		handles.Layers = t.layers
	}
	t.run = workspace.Run{ID: t.Plan.ID, Began: time.Now(), MaxBytes: t.Plan.Limits.DiskBytes, CutLog: handles.CutLog, CutPrefix: t.Plan.BareScratch}
	if t.Origin == nil {
		return nil
	}
	// A mounted overlay would not notice all that is written to its upper layer.
	for _, planned := range t.View.Trees() {
		if planned.UpperPath != "" {
			if err := t.inherit(&workspace.Tree{Source: planned.Source.Path, Place: planned.Place, Skip: planned.Skip, Base: t.layers, Path: planned.UpperPath}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *Trees) makeLayers() (err error) {
	if t.pending != nil {
		t.layers = t.pending.Layers
	} else if t.layers, t.removeLayers, err = kept.Claim(state.Layers, t.Plan.ID); err != nil {
		return err
	}
	// The folder above keeps everyone else out.
	return errors.Join(t.layers.Chmod(0o755), t.layers.Chown(t.Plan.Identity.UID, t.Plan.Identity.GID))
}

// Attach makes the copies, and starts to watch.
func (t *Trees) Attach(_ context.Context, in sandbox.Interior) error {
	stageBytes := limits.ScratchBytes(in.Stage())
	planned := t.View.Trees()
	if err := t.checkCopiesFit(planned); err != nil {
		return err
	}
	for _, tree := range planned {
		if err := t.add(tree, in.Stage()); err != nil {
			return err
		}
	}
	for _, tree := range t.run.Trees {
		if err := tree.Open(); err != nil {
			return err
		}
		if tree.IsCopy() {
			if err := t.inherit(tree); err != nil {
				return err
			}
		}
		if from := t.Origin.treeAt(tree.Place); from != nil {
			tree.Inherit(from.Inheritance)
		}
	}
	if t.Gitignore || len(t.Exclude) > 0 {
		if err := t.readIgnoreRules(); err != nil {
			return err
		}
	}
	if t.Keep {
		if err := t.beginKeeping(in); err != nil {
			return err
		}
	}
	if t.layers != nil && t.Plan.Limits.DiskBytes > 0 {
		t.disk = limits.NewDisk(t.Plan, in, t.recorder, t.layers, &t.walking, stageBytes)
		in.Poll(func() time.Duration {
			_, pause := t.disk.Check(false)
			return pause
		})
	}
	return nil
}

// checkCopiesFit does for copies on the host's disk what the stage's size does for the others.
func (t *Trees) checkCopiesFit(planned []mounts.Tree) error {
	limit := t.Plan.Limits.DiskBytes
	if t.layers == nil || !t.Keep && !t.Plan.Setup.Root.SkeletonOnDisk || limit == 0 {
		return nil
	}
	left := limit
	for _, tree := range planned {
		if tree.UpperPath != "" {
			continue
		}
		left -= (&workspace.Tree{Source: tree.Source.Path, Skip: tree.Skip}).SourceBytes(left)
		if left < 0 {
			flag := "--cow"
			if tree.Input {
				flag = "--in"
			}
			return fmt.Errorf("%s %s: its copy does not fit in the scratch space of %d bytes; raise --disk, or share it with --ro", flag, tree.Source.Path, limit)
		}
	}
	return nil
}

// add tracks a tree, and fills it if it is a copy.
func (t *Trees) add(planned mounts.Tree, stage *os.File) error {
	tree := &workspace.Tree{
		Source: planned.Source.Path, Place: planned.Place, Git: planned.Git, Hidden: planned.Hidden, Skip: planned.Skip,
		Base: stage, Path: rootfs.CopyPath(planned.Place),
	}
	if planned.Input {
		tree.Path = rootfs.ScratchPath(planned.Place)
	}
	t.run.Trees = append(t.run.Trees, tree)
	if planned.UpperPath != "" {
		tree.Base, tree.Path, t.overlays = cmp.Or(t.layers, stage), planned.UpperPath, append(t.overlays, tree)
		return nil
	}
	if t.View.IsOnDisk(planned.Place) {
		tree.Base = t.layers
	}
	hash, err := t.fill(tree, planned.Filtered)
	switch {
	case err != nil && planned.Input:
		return fmt.Errorf("--in %s: %w", tree.Source, err)
	case err != nil:
		return fmt.Errorf("--cow %s is served by a copy, as with --in, because %s: %w", tree.Source, planned.WhyCopied, err)
	case planned.Input:
		input := state.Input{Source: tree.Source, Path: tree.Place, SHA256: hash}
		t.recorder.Update(func(record *sandbox.Record) { record.Inputs = append(record.Inputs, input) })
	}
	return nil
}

func (t *Trees) fill(tree *workspace.Tree, filtered map[string]string) (hash string, err error) {
	hash, skipped, err := tree.Copy(t.Plan.Identity.UID, t.Plan.Identity.GID, filtered)
	switch {
	case errors.Is(err, unix.ENOSPC):
		return "", fmt.Errorf("it does not fit in the scratch space of %d bytes; raise --disk, or share it with --ro", t.Plan.Limits.DiskBytes)
	case errors.Is(err, unix.EACCES):
		return "", fmt.Errorf("%w; leave it out with --hide", err)
	}
	t.recorder.Warn(skipped...)
	return hash, err
}

func (t *Trees) CommandEnded(exit *sandbox.Exit, _ *sandbox.Recorder) {
	if t.cuts != nil {
		t.cuts.check(exit.Usage.MemoryKills > 0)
	}
	if t.disk != nil {
		over, _ := t.disk.Check(false)
		exit.DiskFull = exit.DiskFull || over
	}
}

// Finish lists the changes, and keeps them if asked.
func (t *Trees) Finish(exit *sandbox.Exit) {
	if t.baselines != nil {
		t.stopBaselines.Store(true)
		<-t.baselines
	}
	if exit == nil {
		return
	}
	if t.cuts != nil {
		t.cuts.check(exit.Lost != nil)
	}
	if t.disk != nil {
		t.disk.Check(true)
		t.recorder.Update(func(record *sandbox.Record) { record.DiskExceeded = t.disk.Exceeded() })
	}
	if exit.Status.ExitStatus() > 0 && exit.Reason == "" {
		t.explainForeignFiles()
	}
	list := t.List
	if t.Keep {
		list = t.store
	}
	changes, omitted, err := list()
	t.recorder.Update(func(record *sandbox.Record) { record.Changes, record.ChangesOmitted = changes, omitted })
	if omitted > 0 {
		t.recorder.Warn(fmt.Sprintf("the result lists only the first %d changes, and leaves out %d", len(changes), omitted))
	}
	if err != nil {
		t.recorder.Fail(err)
	}
	if t.Keep {
		t.warnOfLostEdits()
	}
}

// Layers is the attachment that closes the trees and removes their layers, once no other needs those.
type Layers struct{ Trees *Trees }

func (Layers) Open(*sandbox.Handles, *sandbox.Recorder) error { return nil }

func (l Layers) Finish(*sandbox.Exit) {
	t := l.Trees
	for _, tree := range t.run.Trees {
		tree.Close()
	}
	if t.removeLayers != nil {
		t.removeLayers()
	}
	if t.pending != nil {
		if !t.stillPending {
			_ = kept.Remove(t.pending.Dir.Name()) // the next run clears what this one cannot
		}
		t.pending.Close()
	}
}
