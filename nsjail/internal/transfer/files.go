// Package transfer moves files across a sandbox's edge: copies and given files
// in, outputs out, and the list of changes to what it was given in private.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/identity"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

// Files writes the caller's texts straight into the scratch space, where they
// count against the disk limit and never touch the host's folders.
type Files struct {
	Texts    map[string]string
	Identity identity.Identity
	View     *mounts.View
	handles  *sandbox.Handles
}

func (f *Files) Open(handles *sandbox.Handles, _ *sandbox.Recorder) error {
	f.handles = handles
	return nil
}

func (f *Files) Attach(_ context.Context, in sandbox.Interior) error {
	base := in.Stage()
	if f.View.IsOnDisk(plan.WorkDir) {
		base = f.handles.Layers
	}
	for _, name := range slices.Sorted(maps.Keys(f.Texts)) {
		err := workspace.WriteFile(base, rootfs.ScratchPath(path.Join(plan.WorkDir, name)), f.Texts[name], f.Identity.UID, f.Identity.GID)
		switch {
		case errors.Is(err, unix.ENOSPC):
			return fmt.Errorf("the file %q does not fit in the scratch space; raise --disk", name)
		case errors.Is(err, unix.EEXIST), errors.Is(err, unix.ENOTDIR):
			return fmt.Errorf("the file %q clashes with another of its name, or of its folder's; rename one of them", name)
		case err != nil:
			return fmt.Errorf("write the file %q: %w", name, err)
		}
	}
	return nil
}

func (f *Files) Finish(*sandbox.Exit) {}
