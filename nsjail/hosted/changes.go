package hosted

import (
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/transfer"
	"github.com/jail/jail/rootfs/workspace"
)

// EachChange is like [nsjail.Session.Changes], but leaves none out. ignored is the
// outermost path at or above a change that git ignores, or "".
func (s *Session) EachChange(each func(change nsjail.Change, ignored string)) error {
	return s.withTrees(func(trees *transfer.Trees) error {
		return trees.Each(func(c sandbox.Change, ignored string) { each(nsjail.Change{Kind: c.Kind, Path: c.Path}, ignored) })
	})
}

// Look lends the copies and overlays, with or without Keep. If there are none, it does not call use.
func (s *Session) Look(use func(*workspace.Run) error) error {
	return s.withTrees(func(trees *transfer.Trees) error { return trees.Look(use) })
}

func (s *Session) withTrees(use func(*transfer.Trees) error) error {
	return s.backend.WhileOpen(func() error {
		if trees := attachment[*transfer.Trees](s); trees != nil {
			return use(trees)
		}
		return nil
	})
}
