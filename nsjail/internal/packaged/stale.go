package packaged

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"time"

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
	entries, err := os.ReadDir(cache)
	for _, entry := range entries {
		dir := path.Join(cache, entry.Name())
		// A recent one may be the current copy of another host or container with the same home.
		if info, err := entry.Info(); err != nil || dir == current || dir == partial || time.Since(info.ModTime()) < time.Hour {
			continue
		}
		if inUse, err := os.OpenFile(dir+rootfs.InUse, os.O_RDWR, 0); err == nil {
			if unix.Flock(int(inUse.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
				visit(dir, func() error { return errors.Join(os.Rename(dir, partial), os.RemoveAll(partial)) })
			}
			inUse.Close()
		}
	}
	return err
}
