package nsjail

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/image"
)

// resolveImage puts an image beneath the root, and takes its settings where the caller gave none.
func (d *draft) resolveImage() error {
	if err := d.useImage(); err != nil {
		return fmt.Errorf("--image: %w", err)
	}
	return nil
}

func (d *draft) useImage() (err error) {
	if d.image, err = findImage(d.policy.Image); err != nil {
		return err
	}
	d.Note("the root is the image " + d.image.Name + ", from " + d.image.Source)
	d.takeImageEnv()
	d.takeImageDir()
	if err := d.mounts.UseImage(d.image); err != nil {
		return err
	}
	if d.cmd.changes != "" {
		return d.resolveBuild()
	}
	d.mounts.AddImageAccounts(d.image)
	return nil
}

func findImage(name string) (*image.Image, error) {
	store, err := state.Images.Path()
	if err != nil {
		return nil, err
	}
	return image.Store(store).Find(name)
}

func (d *draft) takeImageEnv() {
	for _, variable := range d.image.Env {
		name, value, _ := strings.Cut(variable, "=")
		if name == "PATH" {
			// The caller's shared folders stay first, as they are without an image.
			shared := slices.DeleteFunc(d.searchPath(), func(folder string) bool { return !d.mounts.Shows(folder) })
			value = strings.Join(append(shared, value), ":")
		}
		d.SetEnv(name, value)
	}
}

// takeImageDir starts in the image's folder, unless the caller chose one or
// brought files to work on. Builders write "/" when the image has none.
func (d *draft) takeImageDir() {
	dir := d.image.WorkingDir
	brought := len(d.policy.Inputs)+len(d.policy.Files) > 0 || slices.ContainsFunc(d.mounts.Shares(), func(share rootfs.Entry) bool { return rootfs.Within(share.Path, plan.WorkDir) })
	if dir != "" && dir != "/" && !brought && d.Spawn.Dir == path.Join(plan.WorkDir, d.policy.Dir) {
		d.Spawn.Dir = path.Join(dir, d.policy.Dir)
	}
}

// An imageLock is the attachment that keeps an image from being removed while it is a sandbox's root.
type imageLock struct {
	image  *image.Image
	unlock func()
}

func (l *imageLock) Open(*sandbox.Handles, *sandbox.Recorder) (err error) {
	l.unlock, err = l.image.Lock()
	return err
}

func (l *imageLock) Finish(*sandbox.Exit) {
	if l.unlock != nil {
		l.unlock()
	}
}
