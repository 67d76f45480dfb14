package nsjail

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

// files is what a run copies in or shares copy-on-write.
type files struct {
	inputs []*input
	// gitDirs are the places of repositories that are shared for a worktree's sake.
	gitDirs []string
	// onDisk says that layers, in the state folder, takes the stage's place for the trees.
	onDisk bool
	layers *os.File
	// stageBytes is what the stage held before any copy.
	stageBytes int64

	// changes has the trees, which are compared with the host by one caller at a time.
	changes   workspace.Run
	overlays  []*workspace.Tree
	comparing sync.Mutex

	// pending is set with Keep. leftPending says that it still holds the changes when the run is over.
	pending     *kept.Pending
	leftPending bool
	// baselines is closed once they are read.
	baselines     chan struct{}
	stopBaselines func()

	disk    *diskWatch
	cuts    *cutWatch
	pollers []*poller
}

func (s *spec) resolveWorkspace() error {
	p := s.policy
	tracked := len(p.Inputs)+len(p.CopyOnWrite) > 0
	if p.Keep && !tracked {
		return errors.New("--keep holds the changes to a --cow share or an --in copy, and there is none; add --cow DIR")
	}
	if !tracked && p.OutDir == "" {
		return nil
	}
	s.setup.SendStage = true
	if err := s.resolveCopyOnWrite(); err != nil {
		return err
	}
	if err := s.resolveInputs(); err != nil {
		return err
	}
	if tracked {
		s.onReady = append(s.onReady, (*run).fillTrees, (*run).watchTrees)
	}
	if err := s.resolveOutputs(); err != nil {
		return err
	}
	if tracked {
		s.resolveChanges() // last, since making the folder for outputs is no change by the host
	}
	return nil
}

// fillTrees makes the copies, and finds the upper layers.
func (r *run) fillTrees() error {
	if r.ready.Stage == nil {
		return errors.New("--in and --cow do not work at this isolation level; use --ro and --rw")
	}
	r.files.stageBytes = scratchBytes(r.ready.Stage)
	if err := r.checkCopiesFit(); err != nil {
		return err
	}
	for _, share := range r.setup.Root.Entries {
		switch share.Kind {
		case rootfs.Overlay:
			upper := r.track(share.Source, share.Path, nil)
			upper.Base, upper.Path = cmp.Or(r.files.layers, r.ready.Stage), r.setup.Root.UpperPath(share.Path)
			r.files.overlays = append(r.files.overlays, upper)
		case rootfs.Copy:
			if _, err := r.fill(share.Source, share.Path, r.hiddenIn(share)); err != nil {
				return fmt.Errorf("--cow %s is served by a copy, as with --in, because %s: %w", share.Source.Path, share.Text, err)
			}
		}
	}
	for _, in := range r.files.inputs {
		var err error
		if in.sha256, err = r.fill(in.source, in.place, in.hidden); err != nil {
			return fmt.Errorf("--in %s: %w", in.source.Path, err)
		}
	}
	return nil
}

// hiddenIn lists the host paths that a share's copy leaves out, so that no mount keeps the program from writing there.
func (s *spec) hiddenIn(share rootfs.Entry) (hidden []string) {
	for _, entry := range s.setup.Root.Entries {
		if name, found := strings.CutPrefix(entry.Path, share.Path+"/"); found && entry.Kind == rootfs.Mask && !entry.Writable {
			hidden = append(hidden, share.Source.Path+"/"+name)
		}
	}
	return hidden
}

// checkCopiesFit does for copies on the host's disk what the stage's size does for the others.
func (r *run) checkCopiesFit() error {
	room := r.limits.DiskBytes
	if !r.files.onDisk || !r.policy.Keep || room == 0 {
		return nil
	}
	fits := func(flag string, source rootfs.Source, place string, hidden []string) error {
		tree := workspace.Tree{Source: source.Path, Skip: r.skippedIn(source, place, hidden)}
		if room -= tree.SourceBytes(room); room < 0 {
			return fmt.Errorf("%s %s: its copy does not fit in the scratch space of %d bytes; raise --disk, or share it with --ro", flag, source.Path, r.limits.DiskBytes)
		}
		return nil
	}
	var err error
	for _, share := range r.shares {
		if share.Kind == rootfs.Copy && err == nil {
			err = fits("--cow", share.Source, share.Path, nil)
		}
	}
	for _, in := range r.files.inputs {
		if err == nil {
			err = fits("--in", in.source, in.place, in.hidden)
		}
	}
	return err
}

// track adds a tree to those whose changes are listed.
func (r *run) track(source rootfs.Source, place string, hidden []string) *workspace.Tree {
	t := &workspace.Tree{
		Source: source.Path, Place: place, Git: slices.Contains(r.files.gitDirs, place),
		Base: r.baseOf(place), Path: rootfs.ScratchPath(place), Hidden: hidden, Skip: r.skippedIn(source, place, hidden),
	}
	r.files.changes.Trees = append(r.files.changes.Trees, t)
	return t
}

func (r *run) reportAll(warnings []string) {
	for _, warning := range warnings {
		r.report(warning)
	}
}

// lose fails a run whose program ran, but whose work could not be brought back.
func (r *run) lose(err error) {
	r.err = errors.Join(r.err, err)
	r.result.fail(r.err)
}
