package nsjail

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

// files is what a run copies in or shares copy-on-write.
type files struct {
	inputs []*input
	// gitDirs are the places of repositories that are shared for a worktree's sake.
	gitDirs []string
	// layers holds the upper layers, if the stage cannot.
	layers *os.File

	// trees are compared with the host as it was at began, by one caller at a time.
	trees     []tree
	began     time.Time
	comparing sync.Mutex
}

type tree struct {
	*workspace.Tree
	git bool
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
	s.onPrepare = append(s.onPrepare, func(r *run) error {
		r.setup.SendStage = true
		return nil
	})
	if err := s.resolveCopyOnWrite(); err != nil {
		return err
	}
	if err := s.resolveInputs(); err != nil {
		return err
	}
	if tracked {
		s.onReady = append(s.onReady, (*run).fillTrees)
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
	for _, share := range r.setup.Root.Entries {
		switch share.Kind {
		case rootfs.Overlay:
			upper := r.track(share.Source, share.Path, nil)
			upper.Base, upper.Path = cmp.Or(r.files.layers, r.ready.Stage), r.setup.Root.UpperPath(share.Path)
		case rootfs.Copy:
			if _, err := r.fill(share.Source, share.Path, nil); err != nil {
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

// track adds a tree to those whose changes are listed.
func (r *run) track(source rootfs.Source, place string, hidden []string) *workspace.Tree {
	t := &workspace.Tree{Source: source.Path, Base: r.ready.Stage, Path: rootfs.ScratchPath(place), Hidden: hidden, Skip: r.skippedIn(source, place, hidden)}
	r.files.trees = append(r.files.trees, tree{t, slices.Contains(r.files.gitDirs, place)})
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
