package nsjail

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
)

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

func (s *spec) resolveInputs() error {
	for _, share := range s.policy.Inputs {
		if err := s.addInput(share); err != nil {
			return fmt.Errorf("--in %s: %w", share.Source, err)
		}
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

func (r *run) fill(source rootfs.Source, place string, hidden []string) (hash string, err error) {
	hash, leftBehind, err := r.track(source, place, hidden).Copy(r.identity.uid, r.identity.gid, r.filteredCopies(source, place))
	switch {
	case errors.Is(err, unix.ENOSPC):
		return "", fmt.Errorf("it does not fit in the scratch space of %d bytes; raise --disk, or share it with --ro", r.limits.DiskBytes)
	case errors.Is(err, unix.EACCES):
		return "", fmt.Errorf("%w; leave it out with --hide", err)
	}
	r.reportAll(leftBehind)
	return hash, err
}

// filteredCopies picks the filtered files of a copy that nothing else hides or covers.
func (s *spec) filteredCopies(source rootfs.Source, place string) map[string]string {
	filtered := s.filteredIn(source.Path)
	maps.DeleteFunc(filtered, func(name, _ string) bool {
		inside := path.Join(place, name)
		holder := rootfs.Holder(s.setup.Root.Entries, inside)
		return holder != nil && holder.Path == inside && (holder.Kind != rootfs.Mask || !holder.Writable) ||
			slices.ContainsFunc(s.files.inputs, func(in *input) bool { return in.place == inside })
	})
	return filtered
}

// skippedIn lists, relative to a tree's top, what is no part of it: whatever
// is hidden or filtered in it, or covered by another share or input.
func (s *spec) skippedIn(source rootfs.Source, place string, hidden []string) map[string]bool {
	skipped := map[string]bool{}
	skip := func(name, top string) {
		if name != top && rootfs.Within(name, top) {
			skipped[strings.TrimPrefix(name[len(top):], "/")] = true
		}
	}
	for _, entry := range slices.Backward(s.setup.Root.Entries) {
		if entry.Kind == rootfs.Pin || entry.Kind == rootfs.Mask && entry.Path == place {
			continue
		} else if rootfs.Within(place, entry.Path) {
			break // it covers all those before it
		}
		skip(entry.Path, place)
	}
	for _, in := range s.files.inputs {
		skip(in.place, place)
	}
	for _, name := range hidden {
		skip(name, source.Path)
	}
	for name := range s.guards.filtered {
		skip(name, source.Path)
	}
	return skipped
}
