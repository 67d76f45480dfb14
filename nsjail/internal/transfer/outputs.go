package transfer

import (
	"context"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

// Outputs brings back what the program leaves in /out.
type Outputs struct {
	// Dir is the host folder, as the caller wrote it.
	Dir      string
	MaxBytes int64
	View     *mounts.View

	recorder  *sandbox.Recorder
	to, stage *os.File
}

// Open opens the folder before the run, so that a bad path costs nothing and the program cannot redirect it.
func (o *Outputs) Open(_ *sandbox.Handles, recorder *sandbox.Recorder) error {
	o.recorder = recorder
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
	o.stage = in.Stage()
	return nil
}

func (o *Outputs) Finish(exit *sandbox.Exit) {
	defer wire.CloseAll(o.to)
	if exit == nil {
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
