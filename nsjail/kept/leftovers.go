package kept

import (
	"errors"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/workspace"
)

// EachLeftover visits what the next [Claim] in a folder would remove, and holds its lock meanwhile.
func EachLeftover(folder state.Folder, visit func(dir string)) error {
	parent, err := folder.Path()
	if err != nil {
		return err
	}
	all, err := workspace.Lock(parent, unix.LOCK_EX)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer workspace.Unlock(all)
	names, err := all.Readdirnames(-1)
	for _, name := range names {
		if dir, err := workspace.Lock(path.Join(parent, name), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			if folder != state.Pending || !mayHaveChanges(dir.Name()) {
				visit(dir.Name())
			}
			workspace.Unlock(dir)
		}
	}
	return err
}

// MayHaveChanges tells a pending folder that holds a run's work from a leftover.
func MayHaveChanges(dir string) bool { return mayHaveChanges(dir) }
