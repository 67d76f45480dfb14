// Package mounts plans what a sandbox sees of the host's files. An [Editor] is
// the only thing that changes the mount list, and it keeps the one set of
// protected host paths. It changes nothing on the host.
//
// A "place" is a path inside the sandbox. Host paths are resolved, which is to
// say free of symlinks, unless a comment says otherwise. To "pin" is to bind-mount
// a path on itself, since a mount point cannot be renamed or removed.
package mounts

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/treerecord"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/image"
)

// A Share shows the host's Source at Target, as in nsjail.Share.
type Share struct{ Source, Target string }

// A Request is the part of a policy that decides which host files show.
type Request struct {
	ReadOnly, Writable, CopyOnWrite, Inputs []Share
	OutDir                                  string
	Hide                                    []string
	Keep, AllowSecrets                      bool
	// Image says that one replaces the host's system folders, and Unlogged that there is no log.
	Image, Unlogged bool
	// FromSnapshot and FromKept say what the files start from. The others are as in nsjail.Policy.
	FromSnapshot, FromKept, WritableRoot, DiskBacked bool
	// Packaged is as in [rootfs.Plan].
	Packaged string
}

// A View is a planned root, with what was learned of the host's files on the way. It only answers questions.
type View struct {
	root rootfs.Plan
	// shares are the entries that come from the caller, outermost first.
	shares []rootfs.Entry
	inputs []*Tree
	// gitDirs are the places of repositories that are shared for a worktree's sake.
	gitDirs []string
	// outDir is the host folder that gets the outputs.
	outDir string
	// onDisk says that upper layers are in the state folder, and not on the stage.
	onDisk bool
	// showsRootChanges says that a snapshot has files outside the scratch folders.
	showsRootChanges bool
	// reserved, if set, is the folder of an engine's own files.
	reserved string

	// protected is what later runs will trust: jail's programs, rules, caches and log.
	protected hostfs.Set
	// named is what --hide covers, state is jail's own, and secrets are the hidden credentials.
	named, state, secrets hostfs.Set
	// gitControls are the hooks and configuration of the repositories that were found.
	gitControls hostfs.Set
	// filtered holds the text of the files that are shown without their logins.
	filtered map[string]string
	// toolMasks are the hidden parts of toolchains.
	toolMasks []string

	guard Guard
}

// An Editor builds a View. Its steps run in the order that nsjail's resolve gives.
type Editor struct {
	View
	// Host's error, once set, must refuse the run.
	Host    hostfs.Inspector
	Plan    *plan.Builder
	Request Request
	// pinned cannot be moved or removed.
	pinned hostfs.Set
	// toolchains are shared for --tool.
	toolchains []string
	// records caches what earlier runs recorded, by folder. learned holds this run's facts, by the path that they were found in.
	records map[string]*treerecord.Record
	learned map[string][]treerecord.Fact
	// redirected are the caller's paths that a symlink, perhaps a program's, leads elsewhere in its own tree.
	redirected []string
}

// Outline is as much of a view as a command in a session needs, to choose its working folder and explain a failure.
type Outline struct {
	Entries, Shares []rootfs.Entry
	Packaged        string
}

// Outline leaves out the text of generated files, and counts the inputs as shares.
func (v *View) Outline() (outline Outline) {
	brief := func(entries []rootfs.Entry) (kept []rootfs.Entry) {
		for _, entry := range entries {
			kept = append(kept, rootfs.Entry{Kind: entry.Kind, Path: entry.Path, Source: rootfs.Source{Path: entry.Source.Path}})
		}
		return kept
	}
	outline = Outline{Entries: brief(v.root.Entries), Shares: brief(v.shares), Packaged: v.root.Packaged}
	for _, in := range v.inputs {
		outline.Entries = append(outline.Entries, rootfs.Entry{Kind: rootfs.Share, Path: in.Place})
	}
	return outline
}

func (o Outline) View() *View {
	return &View{root: rootfs.Plan{Entries: o.Entries, Packaged: o.Packaged}, shares: o.Shares}
}

// Entries returns a copy of the mount list.
func (v *View) Entries() []rootfs.Entry { return slices.Clone(v.root.Entries) }

// Shares returns a copy of the entries that come from the caller, outermost first.
func (v *View) Shares() []rootfs.Entry { return slices.Clone(v.shares) }

// MountAt returns the entry that shows at a place, or nil.
func (v *View) MountAt(place string) *rootfs.Entry { return rootfs.MountAt(v.root.Entries, place) }

// ShareAt returns the share that a place lies in, or nil.
func (v *View) ShareAt(place string) *rootfs.Entry { return rootfs.MountAt(v.shares, place) }

// HostPathAt returns the host path that a share shows at a place, or "".
func (v *View) HostPathAt(place string) string {
	if share := v.ShareAt(place); share != nil && share.Source.Path != "" {
		return share.Source.Path + strings.TrimPrefix(place, share.Path)
	}
	return ""
}

// ShownAt lists where the shares show a resolved host path.
func (v *View) ShownAt(hostPath string) (places []string) {
	for _, share := range v.shares {
		if share.Source.Path == "" || !rootfs.Within(hostPath, share.Source.Path) {
			continue
		}
		place := path.Join(share.Path, strings.TrimPrefix(hostPath, share.Source.Path))
		if v.ShareAt(place).Path == share.Path {
			places = append(places, place)
		}
	}
	return places
}

// shownWithin is ShownAt, less the places that the caller asked for by name.
func (v *View) shownWithin(hostPath string) []string {
	return slices.DeleteFunc(v.ShownAt(hostPath), func(place string) bool { return v.ShareAt(place).Path == place })
}

// writesThrough reports whether a path inside lies in a share whose changes reach the host.
func (v *View) writesThrough(place string) bool {
	share := v.ShareAt(place)
	return share != nil && isWritableShare(*share)
}

// fromHost lists the shares that have a source, and the inputs as if they were copied shares.
func (v *View) fromHost() []rootfs.Entry {
	entries := slices.DeleteFunc(v.Shares(), func(share rootfs.Entry) bool { return share.Source.Path == "" })
	for _, in := range v.inputs {
		entries = append(entries, rootfs.Entry{Kind: rootfs.Copy, Path: in.Place, Source: in.Source, Writable: true})
	}
	return entries
}

// givenPaths lists the resolved host paths that the program gets, shared or copied.
func (v *View) givenPaths() (paths []string) {
	for _, entry := range v.fromHost() {
		paths = append(paths, entry.Source.Path)
	}
	return paths
}

// Gives reports whether the program gets a resolved host path.
func (v *View) Gives(hostPath string) bool {
	return slices.ContainsFunc(v.givenPaths(), func(top string) bool { return rootfs.Within(hostPath, top) })
}

// WritableSharesOf lists the sources of the --rw shares that hold a resolved host path.
func (v *View) WritableSharesOf(name string) (tops []string) {
	for _, share := range v.shares {
		if isWritableShare(share) && rootfs.Within(name, share.Source.Path) {
			tops = append(tops, share.Source.Path)
		}
	}
	return tops
}

// HasOwn reports whether the root has an entry at or beneath a place.
func (v *View) HasOwn(inside string) bool {
	return slices.ContainsFunc(v.root.Entries, func(entry rootfs.Entry) bool { return rootfs.Within(entry.Path, inside) })
}

// BaseHas reports whether the image or the packaged files, if there are any, have something at a path.
func (v *View) BaseHas(inside string) bool {
	base := image.Image{Root: cmp.Or(v.root.Base.Path, v.root.Packaged)}
	if base.Root == "" {
		return false
	}
	name, err := base.Follow(inside, nil)
	return err == nil && hostfs.Exists(base.Root+name)
}

// IsCopied reports whether a place lies in an input.
func (v *View) IsCopied(place string) bool {
	return slices.ContainsFunc(v.inputs, func(in *Tree) bool { return rootfs.Within(place, in.Place) })
}

// WorkingPlace returns where a share shows the caller's working folder, or "".
func (v *View) WorkingPlace() string {
	if cwd, err := rootfs.Resolve("."); err == nil {
		if places := v.ShownAt(cwd.Path); len(places) > 0 {
			return places[len(places)-1]
		}
	}
	return ""
}

// SecretAt returns the host path of the credential that is masked at a place, or "" if the mask has another cause.
func (v *View) SecretAt(place string) string {
	hostPath := v.HostPathAt(place)
	if _, filtered := v.filtered[hostPath]; filtered || v.named[hostPath] || slices.Contains(v.toolMasks, hostPath) {
		return ""
	}
	return hostPath
}

// HidesPartOf reports whether --hide names a host path, or one above or beneath it.
func (v *View) HidesPartOf(name string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(v.named)), func(hidden string) bool { return hostfs.Overlaps(hidden, name) })
}

// hiddenByName reports whether --hide covers a host path.
func (v *View) hiddenByName(name string) bool { return v.named.Covers(name) }
