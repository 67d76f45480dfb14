package nsjail

import (
	"errors"

	"github.com/jail/jail/rootfs/git"
)

func (d *draft) checkIgnoring() error {
	if len(d.policy.CopyOnWrite)+len(d.policy.Inputs) == 0 {
		return errors.New("--gitignore and --exclude leave changes out of a review, and there is nothing to review; add --cow DIR or --in SRC")
	}
	_, err := git.ParseExcludes(d.policy.Exclude, "")
	return err
}
