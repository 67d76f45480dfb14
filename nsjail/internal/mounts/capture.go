package mounts

import (
	"errors"
	"slices"

	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/rootfs"
)

// AddCapturedOut plans an /out whose files go to the result, and to no folder of the host's.
func (e *Editor) AddCapturedOut() error {
	if e.ShareAt(plan.OutDir) != nil {
		return errors.New("the outputs cannot be returned, since the policy has a share or --out in their folder; give that another place")
	}
	e.shares = slices.Insert(e.shares, 0, rootfs.Entry{Kind: rootfs.Scratch, Path: plan.OutDir, Dir: true, Writable: true})
	e.Plan.Setup.SendStage = true
	e.Plan.Note("regular files left in " + plan.OutDir + " come back in the result")
	return nil
}
