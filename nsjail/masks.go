package nsjail

import (
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/rootfs"
)

// hide covers a path inside with something empty.
func (s *spec) hide(place string) { s.mask(rootfs.Entry{Kind: rootfs.Mask, Path: place}) }

func (s *spec) mask(entry rootfs.Entry) {
	if s.isMasked(entry.Path) {
		return
	}
	// A folder above it could otherwise be moved to where the next run does not look.
	if share := rootfs.Holder(s.shares, entry.Path); share != nil && share.Source.Path != "" {
		s.holdInPlace(path.Dir(share.Source.Path + strings.TrimPrefix(entry.Path, share.Path)))
	}
	s.setup.Root.Entries = append(s.setup.Root.Entries, entry)
}

func (s *spec) isMasked(place string) bool {
	entries := s.setup.Root.Entries
	for i := range entries {
		if entries[i].Kind == rootfs.Mask && rootfs.Within(place, entries[i].Path) {
			return true
		}
	}
	return false
}

// shownWithin is shownAt, less the places that the caller asked for by name.
func (s *spec) shownWithin(hostPath string) []string {
	return slices.DeleteFunc(s.shownAt(hostPath), func(place string) bool { return rootfs.Holder(s.shares, place).Path == place })
}

// leaveOut keeps a resolved host path out of the copies that it lies in.
func (s *spec) leaveOut(hostPath string) {
	for _, in := range s.files.inputs {
		if hostPath != in.source.Path && rootfs.Within(hostPath, in.source.Path) && !slices.Contains(in.hidden, hostPath) {
			in.hidden = append(in.hidden, hostPath)
			s.notes = append(s.notes, hostPath+" is hidden: the copy leaves it out")
		}
	}
}

// holdInPlace keeps a host folder or symlink, and the folders above it, from
// being moved or removed through any writable share.
func (s *spec) holdInPlace(hostPath string) {
	if hostPath == "/" || s.guards.held[hostPath] || !s.writesToHost() {
		return
	}
	addTo(&s.guards.held, hostPath)
	s.holdInPlace(path.Dir(hostPath))
	for _, place := range s.shownWithin(hostPath) {
		s.addPin(rootfs.Entry{Kind: rootfs.Pin, Path: place, Writable: true})
	}
}

// holdLinks holds in place the symlinks in top that lead from an absolute path to its file.
func (s *spec) holdLinks(top, name string) {
	for _, link := range rootfs.LinksTo(name) {
		if rootfs.Within(link.Path, top) {
			s.holdInPlace(link.Path)
		}
	}
}

// pin makes a path in a writable share read-only. The folders above it are
// held in place too, or the program could move one aside and rebuild it.
func (s *spec) pin(place string) {
	if s.writesThrough(place) {
		share := rootfs.Holder(s.shares, place)
		s.holdInPlace(path.Dir(share.Source.Path + strings.TrimPrefix(place, share.Path)))
		s.addPin(rootfs.Entry{Kind: rootfs.Pin, Path: place})
	}
}

func (s *spec) addPin(pin rootfs.Entry) {
	if s.writesThrough(pin.Path) && !s.isMasked(pin.Path) && !slices.Contains(s.setup.Root.Entries, pin) {
		s.setup.Root.Entries = append(s.setup.Root.Entries, pin)
	}
}

// protect makes a resolved host path read-only wherever it shows.
func (s *spec) protect(hostPath string) {
	for _, place := range s.shownAt(hostPath) {
		s.pin(place)
	}
}

// writesThrough reports whether a path inside lies in a share whose changes reach the host.
func (s *spec) writesThrough(place string) bool {
	share := rootfs.Holder(s.shares, place)
	return share != nil && share.Kind == rootfs.Share && share.Writable
}

// holdNestedFiles keeps a read-only file in a writable share, such as a policy
// file, from being replaced along with its folder.
func (s *spec) holdNestedFiles() {
	for _, share := range s.shares {
		dir := path.Dir(share.Path)
		if share.Kind != rootfs.Share || share.Dir || share.Writable || !s.writesThrough(dir) {
			continue
		}
		outer := rootfs.Holder(s.shares, dir)
		if source, found := s.guards.resolve(outer.Source.Path + strings.TrimPrefix(dir, outer.Path)); found {
			s.holdInPlace(source.Path)
		}
	}
}

func addTo[K comparable](set *map[K]bool, key K) {
	if *set == nil {
		*set = map[K]bool{}
	}
	(*set)[key] = true
}

// hasAbove reports whether a set has a clean absolute path, or a folder above it.
func hasAbove(set map[string]bool, name string) bool {
	for ; len(set) > 0 && name != ""; name = name[:max(strings.LastIndex(name, "/"), 0)] {
		if set[name] {
			return true
		}
	}
	return false
}
