package nsjail

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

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
	if d.image == nil { // or else it is a snapshot's
		if d.image, err = findImage(d.policy.Image); err != nil {
			return err
		}
	}
	d.Note("the root is the image " + d.image.Name + ", from " + d.image.Source)
	for _, variable := range d.image.Env {
		name, value, _ := strings.Cut(variable, "=")
		if name == "PATH" {
			// The caller's shared folders stay first, as they are without an image.
			shared := slices.DeleteFunc(d.searchPath(), func(folder string) bool { return !d.mounts.Shows(folder) })
			value = strings.Join(append(shared, value), ":")
		}
		d.SetEnv(name, value)
	}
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

// BuildImage is like [Cmd.Run], but the root, which is Policy.Image, is
// writable, and the program is uid 0 inside and no more privileged outside.
// If it exits with 0, the changed root is stored as the image name.
// Policy.Image itself never changes. It needs jailctl: see Cmd.Helper.
func (c *Cmd) BuildImage(name string) (*Result, error) {
	if c.run != nil {
		return nil, ErrAlreadyStarted
	}
	changes, err := c.beginBuild(name)
	if err != nil {
		return Refusal(err), err
	}
	defer changes.Close()
	// Locking the base for the run alone would let it go before it is copied.
	var release func()
	base, err := findImage(c.Policy.Image)
	if err == nil {
		release, err = base.Lock()
	}
	if err != nil {
		return Refusal(err), err
	}
	defer release()

	c.changes = changes.Root
	result, err := c.Run()
	if err != nil || result.ExitCode != 0 {
		return result, err
	}
	if err = c.keepChanges(name, base); err != nil {
		result.fail(err)
	}
	return result, err
}

// beginBuild makes the folders that an overlay needs, in a draft so that they
// are swept if we die.
func (c *Cmd) beginBuild(name string) (*image.Draft, error) {
	if p := c.Policy; p.Image == "" || p.Session != "" || cmp.Or(p.Isolation, "native") != "native" {
		return nil, errors.New("building an image needs a base image, native isolation and no session")
	}
	if _, err := c.programs().Find("building an image"); err != nil {
		return nil, err
	}
	if err := image.CheckName(name); err != nil {
		return nil, err
	}
	store, err := state.Images.Make()
	if err != nil {
		return nil, err
	}
	changes, err := image.Store(store).NewDraft()
	if err != nil {
		return nil, err
	}
	upper := changes.Root + "/upper"
	if err := errors.Join(os.Mkdir(upper, 0o755), os.Chmod(upper, 0o755), os.Mkdir(changes.Root+"/work", 0o700)); err != nil {
		return nil, errors.Join(err, changes.Close())
	}
	return changes, nil
}

func (c *Cmd) keepChanges(name string, base *image.Image) error {
	if mounted, err := rootfs.Resolve(base.Root); err != nil || mounted.Path != c.run.own.plan.Setup.Root.Base.Path {
		return errors.New("the image " + base.Name + " was replaced as the build began; run again")
	}
	info := image.Info{Name: name, Source: "a build on " + base.Name, Env: base.Env, WorkingDir: base.WorkingDir}
	text, err := json.Marshal(info)
	if err != nil {
		return err
	}
	// What the sandbox itself put in the root stays out, even if the program touched it.
	args := []string{base.Root, c.changes + "/upper", "/dev"}
	for _, entry := range c.run.own.plan.Setup.Root.Entries {
		args = append(args, entry.Path)
	}
	_, err = c.programs().Ask("store the image", text, "image-keep", args...)
	return err
}

// resolveBuild makes the root writable and the program its owner. Only one id is mapped, so
// giving a file away would fail, and dpkg with it: resolveSeccomp has chown do nothing.
func (d *draft) resolveBuild() error {
	d.Setup.ID = 0
	// These let a package manager act as root would, but only on files of that id.
	d.Spawn.Capabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID
	d.SetEnv("USER", "root")
	d.Unconfine("writes to the image being built, which --disk does not bound")
	return d.mounts.MakeRootWritable(d.image, d.cmd.changes)
}
