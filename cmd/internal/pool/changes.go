package pool

import (
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/rootfs/workspace"
)

// EachChange calls each with every change so far to the policy's CopyOnWrite and Inputs.
// ignored is the outermost path at or above the change that git ignores, or "".
func (s *Sandbox) EachChange(each func(change nsjail.Change, ignored string)) error {
	return s.hosted.EachChange(each)
}

// Look lends those trees for a comparison. If there are none, it does not call use.
func (s *Sandbox) Look(use func(*workspace.Run) error) error { return s.hosted.Look(use) }
