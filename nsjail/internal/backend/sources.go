package backend

import (
	"fmt"
	"os"
	"slices"

	"github.com/jail/jail/nsjail/internal/identity"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
)

// openSources adds to a copy of the planned root what only a run can have: the
// folder for its layers, and for a root caller an idmapped mount of each source,
// through which the program has the owner's rights. done closes those mounts.
func openSources(root *rootfs.Plan, id identity.Identity, layers *os.File) (done func(), err error) {
	root.Entries, root.Stack = slices.Clone(root.Entries), slices.Clone(root.Stack)
	done = func() {
		for _, source := range root.Sources() {
			wire.CloseAll(source.Tree)
		}
	}
	if layers != nil {
		if root.Layers, err = rootfs.Resolve(layers.Name()); err != nil {
			return done, fmt.Errorf("make the layers for the changes: %w", err)
		}
	}
	if !id.RemapRoot {
		return done, nil
	}
	for _, source := range root.Sources() {
		writable := slices.ContainsFunc(root.Entries, func(entry rootfs.Entry) bool {
			return entry.Kind == rootfs.Share && entry.Writable && entry.Source.Path == source.Path
		})
		if err := id.IDMap(source); err != nil && source == &root.Base && root.WritableRoot {
			return done, fmt.Errorf("--writable-root: root's program runs as an unprivileged user, and the filesystem of %s cannot lend it "+
				"the owner's rights (%w); run jail as an ordinary user", source.Path, err)
		} else if err != nil && !identity.OpenToAll(*source, writable) {
			return done, fmt.Errorf("share %s: root's program runs as an unprivileged user, and this filesystem or container cannot lend it "+
				"the owner's rights (%w); run jail as an ordinary user, or copy the files with --in and --out", source.Path, err)
		}
	}
	return done, nil
}
