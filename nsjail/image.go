package nsjail

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/jail/jail/nsjail/internal/imageroot"
)

func (d *draft) resolveImage() (err error) {
	if d.image == nil { // or else it is a snapshot's
		d.image, err = imageroot.Find(d.policy.Image)
	}
	if err == nil {
		err = imageroot.Use(d.mounts, d.image, imageroot.Caller{SearchPath: d.searchPath(), Dir: d.policy.Dir, HasFiles: len(d.policy.Files) > 0})
	}
	if err == nil && d.cmd.build != nil {
		err = d.cmd.build.Plan(d.mounts, d.image)
	} else if err == nil {
		d.mounts.AddImageAccounts(d.image)
	}
	if err != nil {
		return fmt.Errorf("--image: %w", err)
	}
	return nil
}

// BuildImage is like [Cmd.Run], but the root, which is Policy.Image, is
// writable, and the program is uid 0 inside and no more privileged outside.
// If it exits with 0, the changed root is stored as the image name.
// Policy.Image itself never changes. It needs jailctl: see Cmd.Helper.
func (c *Cmd) BuildImage(name string) (result *Result, err error) {
	if c.run != nil {
		return nil, ErrAlreadyStarted
	} else if p := c.Policy; p.Image == "" || p.Session != "" || cmp.Or(p.Isolation, "native") != "native" {
		err = errors.New("building an image needs a base image, native isolation and no session")
	} else {
		c.build, err = imageroot.Begin(name, p.Image, c.programs())
	}
	if err != nil {
		return Refusal(err), err
	}
	defer c.build.Close()
	if result, err = c.Run(); err != nil || result.ExitCode != 0 {
		return result, err
	}
	if err = c.build.Store(&c.run.own.plan.Setup.Root); err != nil {
		result.fail(err)
	}
	return result, err
}
