package mounts

import (
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/rootfs"
)

// A Tree is a host file or folder that the program changes only in private: an
// overlay, or a copy. It is compared with the host afterwards.
type Tree struct {
	Source rootfs.Source
	Place  string
	// An Overlay's changes are at UpperPath. Otherwise it is a copy: of an input,
	// or of a --cow share that no overlay could serve, for the reason WhyCopied.
	UpperPath, WhyCopied string
	Input                bool
	// Git says that it is a repository that came along for a worktree's sake.
	Git bool
	// Hidden are the host paths that a copy leaves out.
	Hidden []string
	// Skip is what the comparison ignores, and Filtered the text of the files that a copy gets without logins, by their paths from its top.
	Skip     map[string]bool
	Filtered map[string]string
}

func (v *View) HasTrees() bool {
	return len(v.inputs) > 0 || slices.ContainsFunc(v.root.Entries, isCopyOnWrite)
}

func isCopyOnWrite(entry rootfs.Entry) bool {
	return entry.Kind == rootfs.Overlay && entry.Cache == "" || entry.Kind == rootfs.Copy
}

func (v *View) Trees() (trees []Tree) {
	for _, entry := range v.root.Entries {
		switch {
		case entry.Kind == rootfs.Overlay && entry.Cache == "":
			trees = append(trees, Tree{Source: entry.Source, Place: entry.Path, UpperPath: rootfs.UpperPath(entry.Path, v.onDisk)})
		case entry.Kind == rootfs.Copy:
			trees = append(trees, Tree{Source: entry.Source, Place: entry.Path, WhyCopied: entry.Text, Hidden: v.hiddenIn(entry)})
		}
	}
	for _, in := range v.inputs {
		trees = append(trees, *in)
	}
	for i := range trees {
		t := &trees[i]
		t.Git, t.Skip, t.Filtered = slices.Contains(v.gitDirs, t.Place), v.skippedIn(t.Source, t.Place, t.Hidden), v.filteredCopies(t.Source, t.Place)
	}
	return trees
}

func (v *View) LayersOnDisk() bool { return v.onDisk }

// IsOnDisk reports whether a place in scratch space is in the state folder too.
func (v *View) IsOnDisk(place string) bool {
	scratch := slices.DeleteFunc(v.Entries(), func(entry rootfs.Entry) bool { return entry.Kind != rootfs.Scratch && entry.Kind != rootfs.Copy })
	mount := rootfs.MountAt(scratch, place)
	return mount != nil && (mount.OnDisk || mount.Kind == rootfs.Scratch && v.root.SkeletonOnDisk)
}

func (v *View) Filtered() map[string]string { return v.filtered }

// hiddenIn lists the host paths that a share's copy leaves out, so that no mount keeps the program from writing there.
func (v *View) hiddenIn(share rootfs.Entry) (hidden []string) {
	for _, entry := range v.root.Entries {
		if name, found := strings.CutPrefix(entry.Path, share.Path+"/"); found && entry.Kind == rootfs.Mask && !entry.Writable {
			hidden = append(hidden, share.Source.Path+"/"+name)
		}
	}
	return hidden
}

// filteredCopies picks the filtered files of a copy that nothing else hides or covers, by their paths from its top.
func (v *View) filteredCopies(source rootfs.Source, place string) map[string]string {
	filtered := map[string]string{}
	for hostPath, text := range v.filtered {
		name, inCopy := strings.CutPrefix(hostPath, source.Path+"/")
		inside := path.Join(place, name)
		mount := v.MountAt(inside)
		covered := mount != nil && mount.Path == inside && (mount.Kind != rootfs.Mask || !mount.Writable)
		if inCopy && !covered && !slices.ContainsFunc(v.inputs, func(in *Tree) bool { return in.Place == inside }) {
			filtered[name] = text
		}
	}
	return filtered
}

// skippedIn lists, relative to a tree's top, what is no part of it: whatever
// is hidden or filtered in it, or covered by another share or input.
func (v *View) skippedIn(source rootfs.Source, place string, hidden []string) map[string]bool {
	skipped := map[string]bool{}
	skip := func(name, top string) {
		if name != top && rootfs.Within(name, top) {
			skipped[strings.TrimPrefix(name[len(top):], "/")] = true
		}
	}
	for _, entry := range slices.Backward(v.root.Entries) {
		if entry.Kind == rootfs.Pin || entry.Kind == rootfs.Mask && entry.Path == place {
			continue
		} else if rootfs.Within(place, entry.Path) {
			break // it covers all those before it
		}
		skip(entry.Path, place)
	}
	for _, in := range v.inputs {
		skip(in.Place, place)
	}
	for _, name := range hidden {
		skip(name, source.Path)
	}
	for name := range v.filtered {
		skip(name, source.Path)
	}
	return skipped
}
