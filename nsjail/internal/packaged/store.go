package packaged

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
)

// unfitFilesystems lack symlinks or modes, or cannot be relied on as an overlay's layer.
var unfitFilesystems = []int64{
	unix.V9FS_MAGIC, unix.FUSE_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.ECRYPTFS_SUPER_MAGIC,
	unix.MSDOS_SUPER_MAGIC, unix.EXFAT_SUPER_MAGIC,
}

// store makes the copy at dir, whole or not at all, and removes the older copies that no sandbox uses.
func store(dir string) error {
	cache, err := state.Packaged.Make()
	if err != nil {
		return err
	}
	var filesystem unix.Statfs_t
	if unix.Statfs(cache, &filesystem) == nil && slices.Contains(unfitFilesystems, filesystem.Type) {
		return errors.New("the filesystem of " + cache + " cannot be part of an overlay; set JAIL_PACKAGED to a folder on a local disk")
	}
	lock, err := os.OpenFile(cache+"/lock", os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return &fs.PathError{Op: "lock", Path: lock.Name(), Err: err}
	}
	if info, err := os.Lstat(dir); err == nil && info.IsDir() {
		return nil // another run made it while this one waited
	}
	partial := cache + "/partial"
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	_ = eachUnused(cache, partial, func(_ string, remove func() error) { _ = remove() }) // they only take space
	if err := copyPackaged("/", partial); err != nil {
		return errors.Join(err, os.RemoveAll(partial))
	}
	return os.Rename(partial, dir)
}

// eachUnused visits the copies that no run uses, each with the function that removes it. The caller holds
// the cache's lock. A copy is renamed first, so that a kill leaves no part of one under its name.
func eachUnused(cache, partial string, visit func(dir string, remove func() error)) error {
	entries, err := os.ReadDir(cache)
	for _, entry := range entries {
		dir := path.Join(cache, entry.Name())
		// A run that has just found a copy has yet to lock it. Hosts and containers that have one home each have their own.
		if info, err := entry.Info(); err != nil || dir == partial || time.Since(info.ModTime()) < time.Hour {
			continue
		}
		if inUse, err := openInUse(dir); err == nil {
			if unix.Flock(int(inUse.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
				visit(dir, func() error { return errors.Join(os.Rename(dir, partial), os.RemoveAll(partial)) })
			}
			inUse.Close()
		}
	}
	return err
}

// copyPackaged makes the folder to, from the system at root.
func copyPackaged(root, to string) error {
	db, err := readDatabase(root)
	if err != nil {
		return err
	}
	c := &chooser{database: db, to: to, shown: map[string]bool{}}
	if err := errors.Join(makeFolder(to), makeFolder(to+"/var"), makeFolder(to+path.Dir(rootfs.InUse)), os.WriteFile(to+rootfs.InUse, nil, 0o600)); err != nil {
		return err
	}
	for _, dir := range rootfs.Merged {
		if err := c.copyFolder(dir); err != nil {
			return err
		}
	}
	return c.copySymlinks()
}

// makeFolder sets the mode apart, since the caller's umask may keep out the sandbox's user.
func makeFolder(dir string) error { return errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)) }

// writeCopy keeps the time too, by which programs judge whether a cache is stale.
func writeCopy(name string, content io.Reader, original fs.FileInfo) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(original.Mode()&0o755), file.Close(), os.Chtimes(name, original.ModTime(), original.ModTime()))
}
