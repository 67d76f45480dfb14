// Package imageroot makes an image the root of a sandbox, and builds a new one from what a program changes in it.
package imageroot

import (
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/image"
)

// Find returns the image that has a name now.
func Find(name string) (*image.Image, error) {
	store, err := state.Images.Path()
	if err != nil {
		return nil, err
	}
	return image.Store(store).Find(name)
}

// A Caller is what the caller's own choices leave to an image's settings.
type Caller struct {
	// SearchPath is the PATH that there would be without an image, and Dir the policy's.
	SearchPath []string
	Dir        string
	// HasFiles says that the policy gives files as text.
	HasFiles bool
}

// Use puts an image beneath the root, and takes its settings where the caller gave none.
func Use(e *mounts.Editor, base *image.Image, caller Caller) error {
	e.Plan.Note("the root is the image " + base.Name + ", from " + base.Source)
	for _, variable := range base.Env {
		name, value, _ := strings.Cut(variable, "=")
		if name == "PATH" {
			// The caller's shared folders stay first, as they are without an image.
			shared := slices.DeleteFunc(slices.Clone(caller.SearchPath), func(folder string) bool { return !e.Shows(folder) })
			value = strings.Join(append(shared, value), ":")
		}
		e.Plan.SetEnv(name, value)
	}
	// The image's folder gives way to the caller's, and to files that were brought to work on. Builders write "/" for none.
	brought := caller.HasFiles || len(e.Request.Inputs) > 0 || slices.ContainsFunc(e.Shares(), func(share rootfs.Entry) bool { return rootfs.Within(share.Path, plan.WorkDir) })
	if dir := base.WorkingDir; dir != "" && dir != "/" && !brought && e.Plan.Spawn.Dir == path.Join(plan.WorkDir, caller.Dir) {
		e.Plan.Spawn.Dir = path.Join(dir, caller.Dir)
	}
	return e.UseImage(base)
}

// A Lock is the attachment that keeps an image from being removed while it is a sandbox's root.
type Lock struct {
	Image  *image.Image
	unlock func()
}

func (l *Lock) Open(*sandbox.Handles, *sandbox.Recorder) (err error) {
	l.unlock, err = l.Image.Lock()
	return err
}

func (l *Lock) Finish(*sandbox.Exit) {
	if l.unlock != nil {
		l.unlock()
	}
}
