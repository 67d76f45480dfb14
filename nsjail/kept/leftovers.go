package kept

import (
	"errors"
	"io/fs"
	"os"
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
	return eachLeftover(folder, all, visit)
}

// eachLeftover takes the state folder, locked.
func eachLeftover(folder state.Folder, all *os.File, visit func(dir string)) error {
	isSpared := func(dir string) bool { return folder == state.Pending && MayHaveChanges(dir) }
	names, err := all.Readdirnames(-1)
	for _, name := range names {
		dir := path.Join(all.Name(), name)
		if isSpared(dir) { // locking it would make its run seem to be still going
			continue
		}
		if abandoned, err := workspace.Lock(dir, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			if !isSpared(dir) { // its run may have begun and been killed since
				visit(dir)
			}
			workspace.Unlock(abandoned)
		}
	}
	return err
}
