package imageroot

import (
	"encoding/json"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/image"
)

// A Build is a new image on its way.
type Build struct {
	name     string
	programs helper.Programs
	base     *image.Image
	// changes has the folders that an overlay needs. It is a draft, so that it is swept if we die.
	changes *image.Draft
	unlock  func()
}

// Begin prepares to build the image name on another. If it succeeds, Close must follow.
func Begin(name, base string, programs helper.Programs) (*Build, error) {
	if _, err := programs.Find("building an image"); err != nil {
		return nil, err
	} else if err := image.CheckName(name); err != nil {
		return nil, err
	}
	store, err := state.Images.Make()
	if err != nil {
		return nil, err
	}
	b := &Build{name: name, programs: programs}
	if b.changes, err = image.Store(store).NewDraft(); err != nil {
		return nil, err
	}
	upper := b.changes.Root + "/upper"
	if err = errors.Join(os.Mkdir(upper, 0o755), os.Chmod(upper, 0o755), os.Mkdir(b.changes.Root+"/work", 0o700)); err == nil {
		b.base, err = Find(base)
	}
	if err == nil {
		// Locking the base for the run alone would let it go before it is copied.
		b.unlock, err = b.base.Lock()
	}
	if err != nil {
		return nil, errors.Join(err, b.changes.Close())
	}
	return b, nil
}

// Plan makes the root writable and the program its owner. Only one id is mapped, so
// giving a file away would fail, and dpkg with it: the filter must have chown do nothing.
func (b *Build) Plan(e *mounts.Editor, base *image.Image) error {
	e.Plan.Setup.ID = 0
	// These let a package manager act as root would, but only on files of that id.
	e.Plan.Spawn.Capabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID
	e.Plan.SetEnv("USER", "root")
	e.Plan.Unconfine("writes to the image being built, which --disk does not bound")
	return e.MakeRootWritable(base, b.changes.Root)
}

// Store has jailctl store the changed root of the sandbox that was built by a plan.
func (b *Build) Store(root *rootfs.Plan) error {
	if mounted, err := rootfs.Resolve(b.base.Root); err != nil || mounted.Path != root.Base.Path {
		return errors.New("the image " + b.base.Name + " was replaced as the build began; run again")
	}
	text, err := json.Marshal(image.Info{Name: b.name, Source: "a build on " + b.base.Name, Env: b.base.Env, WorkingDir: b.base.WorkingDir})
	if err != nil {
		return err
	}
	// What the sandbox itself put in the root stays out, even if the program touched it.
	args := []string{b.base.Root, b.changes.Root + "/upper", "/dev"}
	for _, entry := range root.Entries {
		args = append(args, entry.Path)
	}
	_, err = b.programs.Ask("store the image", text, "image-keep", args...)
	return err
}

func (b *Build) Close() {
	b.unlock()
	_ = b.changes.Close() // the next change to the store clears what this cannot
}
