package nsjail

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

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

// An input is a private copy of source, at place.
type input struct {
	source rootfs.Source
	place  string
	// hidden are the host paths that the copy leaves out.
	hidden []string
	// sha256 is set once the room is ready. A folder's covers its names, modes and contents.
	sha256 string
}

// copied reports whether a path inside lies in an input.
func (f *files) copied(inside string) bool {
	return slices.ContainsFunc(f.inputs, func(in *input) bool { return rootfs.Within(inside, in.place) })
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
	for _, share := range p.Inputs {
		if err := s.addInput(share); err != nil {
			return fmt.Errorf("--in %s: %w", share.Source, err)
		}
	}
	// Only now, since --hide may name a path by its place in any input.
	for _, in := range s.files.inputs {
		if in.source.IsDir() {
			in.hidden = s.hiddenUnder(in.source.Path)
		}
		for _, name := range in.hidden {
			s.notes = append(s.notes, name+" is hidden: the copy leaves it out")
		}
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

func (s *spec) addInput(share Share) error {
	source, err := rootfs.Resolve(share.Source)
	if err != nil {
		return fmt.Errorf("%w; name a file or folder that you can read", errors.Unwrap(err))
	}
	if !source.IsDir() && source.Mode&unix.S_IFMT != unix.S_IFREG {
		return errors.New("only files and folders can be copied, and this is a device, socket or pipe; save it to a file, or use standard input")
	}
	absolute, err := filepath.Abs(share.Source)
	if err != nil {
		return err
	}
	place := path.Clean(cmp.Or(share.Target, path.Base(absolute)))
	if !path.IsAbs(place) {
		place = path.Join(workDir, place)
	}
	if !rootfs.Within(place, workDir) || place == workDir && !source.IsDir() {
		return fmt.Errorf("a copy goes under %s, and %s is not there; give it a plain name, as in --in %s:data", workDir, place, share.Source)
	}
	if holder := rootfs.Holder(s.shares, place); holder != nil {
		return fmt.Errorf("%s lies in the share of %s, where nothing is ever made; give one of them another place", place, holder.Source.Path)
	}
	for _, other := range s.files.inputs {
		switch {
		case other.place == place && other.source == source:
			return nil
		case other.place == place, !other.source.IsDir() && rootfs.Within(place, other.place), !source.IsDir() && rootfs.Within(other.place, place):
			return fmt.Errorf("%s is already a copy of %s; give it another name with SRC:NAME", other.place, other.source.Path)
		}
	}
	s.files.inputs = append(s.files.inputs, &input{source: source, place: place})
	s.notes = append(s.notes, place+" is a private copy of "+source.Path)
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

func (r *run) fill(source rootfs.Source, place string, hidden []string) (hash string, err error) {
	hash, leftBehind, err := r.track(source, place, hidden).Copy(r.identity.uid, r.identity.gid)
	switch {
	case errors.Is(err, unix.ENOSPC):
		return "", fmt.Errorf("it does not fit in the scratch space of %d bytes; raise --disk, or share it with --ro", r.limits.DiskBytes)
	case errors.Is(err, unix.EACCES):
		return "", fmt.Errorf("%w; leave it out with --hide", err)
	}
	r.reportAll(leftBehind)
	return hash, err
}

// track adds a tree to those whose changes are listed. What is hidden in it,
// or covered by another share or input, is no part of it.
func (r *run) track(source rootfs.Source, place string, hidden []string) *workspace.Tree {
	skipped := map[string]bool{}
	skip := func(name, top string) {
		if name != top && rootfs.Within(name, top) {
			skipped[strings.TrimPrefix(name[len(top):], "/")] = true
		}
	}
	for _, entry := range slices.Backward(r.setup.Root.Entries) {
		if entry.Kind == rootfs.Pin || entry.Kind == rootfs.Mask && entry.Path == place {
			continue
		} else if rootfs.Within(place, entry.Path) {
			break // it covers all those before it
		}
		skip(entry.Path, place)
	}
	for _, in := range r.files.inputs {
		skip(in.place, place)
	}
	for _, name := range hidden {
		skip(name, source.Path)
	}
	t := &workspace.Tree{Source: source.Path, Base: r.ready.Stage, Path: rootfs.ScratchPath(place), Hidden: hidden}
	t.Skip = func(name string) bool { return skipped[name] }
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
