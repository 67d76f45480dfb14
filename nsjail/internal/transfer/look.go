package transfer

import (
	"path"

	"github.com/jail/jail/nsjail/internal/gitconfig"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/rootfs/workspace"
)

// Look lends the trees of a sandbox that is still alive, to one caller at a time.
func (t *Trees) Look(use func(*workspace.Run) error) error {
	if t.baselines != nil {
		<-t.baselines
	}
	t.walking.Lock()
	defer t.walking.Unlock()
	run := t.run
	run.ExcludesFile = gitconfig.ExcludesFile
	return use(&run)
}

// Each is like List, but holds no list and so leaves nothing out. ignored is a change's
// path, or that of the outermost folder around it, if git ignores that. Otherwise it is "".
func (t *Trees) Each(each func(change sandbox.Change, ignored string)) error {
	var list changeList
	var ignored string // of list.latest
	pass := func() {
		for _, change := range list.changes {
			each(change, ignored)
		}
		list.changes, list.bytes, ignored = nil, 0, ""
	}
	return t.Look(func(run *workspace.Run) error {
		skipped, err := run.Survey(func(root string, change workspace.Change) {
			list.add(root, change)
			if pass(); change.Ignored != "" {
				ignored = path.Join(root, string(change.Ignored))
			}
		})
		t.recorder.Warn(skipped...)
		list.flush()
		pass()
		return err
	})
}
