// Package mounts plans what a sandbox sees of the host's files. An [Editor] is
// the only thing that changes the mount list, and it keeps the one set of
// protected host paths. It changes nothing on the host.
//
// A "place" is a path inside the sandbox. Host paths are resolved, which is to
// say free of symlinks, unless a comment says otherwise. To "pin" is to bind-mount
// a path on itself, since a mount point cannot be renamed or removed.
package mounts

import (
	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/treerecord"
	"github.com/jail/jail/rootfs"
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
}

// A View is a planned root, with what was learned of the host's files on the way. It only answers questions.
type View struct {
	root rootfs.Plan
	// shares are the entries that come from the caller, outermost first.
	shares []rootfs.Entry
	inputs []*input
	// gitDirs are the places of repositories that are shared for a worktree's sake.
	gitDirs []string
	// outDir is the host folder that gets the outputs.
	outDir string
	// onDisk says that upper layers are in the state folder, and not on the stage.
	onDisk bool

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
