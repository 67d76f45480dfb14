// Package transfer moves files across a sandbox's edge: copies and given files
// in, outputs out, and the list of changes to what it was given in private.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/identity"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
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

// Outputs brings back what the program leaves in /out.
type Outputs struct {
	// Dir is the host folder, as the caller wrote it. If it is empty, the files go to the record.
	Dir      string
	MaxBytes int64
	View     *mounts.View

	recorder  *sandbox.Recorder
	to, stage *os.File
}

// Open opens the folder before the run, so that a bad path costs nothing and the program cannot redirect it.
func (o *Outputs) Open(_ *sandbox.Handles, recorder *sandbox.Recorder) error {
	o.recorder = recorder
	if o.Dir == "" {
		return nil
	}
	dir, err := hostfs.Abs(o.Dir)
	if err == nil {
		err = os.MkdirAll(dir, 0o777)
	}
	if err == nil {
		err = unix.Access(dir, unix.W_OK|unix.X_OK)
	}
	if err == nil {
		o.to, err = os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	}
	if err != nil {
		return fmt.Errorf("--out %s: %w; name a folder that you can write", o.Dir, err)
	}
	return nil
}

func (o *Outputs) Attach(_ context.Context, in sandbox.Interior) error {
	o.stage = in.Scratch()
	return nil
}

func (o *Outputs) Finish(exit *sandbox.Exit) {
	defer wire.CloseAll(o.to)
	if exit == nil {
		return
	} else if o.Dir == "" {
		o.capture()
		return
	}
	// By the names that they had when the run was planned, since the host may have renamed the folder.
	dir, kept := o.View.KeptFromOutputs()
	skipped, err := workspace.Export{
		Base: o.stage, Path: rootfs.ScratchPath(plan.OutDir), Name: plan.OutDir, To: o.to, MaxBytes: o.MaxBytes,
		Protected: func(name string) bool { return kept.Covers(path.Join(dir, name)) },
		Done: func(name string, size int64, sha256 string) {
			output := sandbox.Output{Path: path.Join(o.to.Name(), name), Size: size, SHA256: sha256}
			o.recorder.Update(func(record *sandbox.Record) { record.Outputs = append(record.Outputs, output) })
		},
	}.Run()
	o.recorder.Warn(skipped...)
	if err != nil {
		o.recorder.Fail(fmt.Errorf("--out %s: %w", o.Dir, err))
	}
}

func (o *Outputs) capture() {
	skipped, err := workspace.Capture(o.stage, rootfs.ScratchPath(plan.OutDir), func(name, sha256 string, content []byte) {
		output := sandbox.Output{Path: name, Size: int64(len(content)), SHA256: sha256, Content: &content}
		o.recorder.Update(func(record *sandbox.Record) { record.Outputs = append(record.Outputs, output) })
	})
	o.recorder.Warn(skipped...)
	if err != nil {
		o.recorder.Fail(fmt.Errorf("read the outputs: %w", err))
	}
}
