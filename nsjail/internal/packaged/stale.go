package packaged

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
)

// EachStale visits the copies that no run uses or is about to, each with the function that removes it.
// The current copy is never among them, since a run may have found it and have yet to lock it.
func EachStale(visit func(dir string, remove func() error)) error {
	cache, err := state.Packaged.Path()
	if err != nil {
		return err
	}
	current, err := Find(true)
	if err != nil {
		return err
	}
	lock, err := os.OpenFile(cache+"/lock", os.O_RDWR|unix.O_NOFOLLOW, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Close()
	if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return nil // a run is making a copy, and removes the stale ones itself
	}
	partial := cache + "/partial"
	visit(partial, func() error { return os.RemoveAll(partial) })
	return eachUnused(cache, partial, func(dir string, remove func() error) {
		if dir != current {
			visit(dir, remove)
		}
	})
}

// openInUse also knows where version 1 has the file.
func openInUse(dir string) (*os.File, error) {
	if file, err := os.OpenFile(dir+rootfs.InUse, os.O_RDWR, 0); err == nil {
		return file, nil
	}
	return os.OpenFile(dir+"/.in-use", os.O_RDWR, 0)
}
