package workspace

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"
)

// maxCopyUpDepth bounds the descriptors that a CopyUp holds.
const maxCopyUpDepth = 100

// A CopyUp replaces a folder of a mounted overlay by one that has the same content and
// lies wholly in the upper layer. It acts as UID and GID, and follows no symlink.
type CopyUp struct {
	UID, GID int
	// MaxBytes, unless it is 0, is the most that the upper layer's filesystem may come to hold.
	MaxBytes int64
	// Wanted is asked before each step.
	Wanted func() bool
}

// Folder first has overlayfs copy each file where it is, which is the slow part and changes nothing that shows.
// It then moves them, deepest folder first, so if it is killed, at most one folder has its files under two names.
func (c CopyUp) Folder(parent int, name string) error {
	if err := c.walk(parent, name, 0, c.copyFiles); err != nil {
		return err
	}
	return c.walk(parent, name, 0, c.replace)
}

// An openFolder is name in parent.
type openFolder struct {
	parent, fd int
	name       string
	stat       unix.Stat_t
	children   []string
}

func (c CopyUp) do(change func() error) error { return owner{c.UID, c.GID}.do(change) }

// openOnSameMount fails for a mount point, such as a hidden file. Linux would let
// us rename one, since it refuses that only in the mount's own namespace.
func openOnSameMount(dir int, name string, flags uint64) (int, error) {
	return unix.Openat2(dir, name, &unix.OpenHow{Flags: flags | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_BENEATH})
}

// walk visits a folder after those beneath it.
func (c CopyUp) walk(parent int, name string, depth int, visit func(*openFolder) error) error {
	if depth == maxCopyUpDepth {
		return errTooDeep
	}
	fd, err := openOnSameMount(parent, name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	file, folder := os.NewFile(uintptr(fd), name), &openFolder{parent: parent, fd: fd, name: name}
	defer file.Close()
	if err := unix.Fstat(fd, &folder.stat); err != nil {
		return err
	} else if folder.children, err = file.Readdirnames(-1); err != nil {
		return err
	}
	for _, child := range folder.children {
		// Anything but a folder or a mount point gives ENOTDIR.
		if err := c.walk(fd, child, depth+1, visit); err != nil && err != unix.ENOTDIR {
			return err
		}
	}
	return visit(folder)
}

// copyFiles sets each file's times to what they are, which is enough to have it copied.
func (c CopyUp) copyFiles(folder *openFolder) error {
	for _, child := range folder.children {
		stat, err := c.admit(folder, child)
		if err == nil {
			err = c.do(func() error {
				return unix.UtimesNanoAt(folder.fd, child, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// admit fails if the work is no longer wanted, or a file could take the upper layer past MaxBytes.
func (c CopyUp) admit(folder *openFolder, child string) (stat unix.Stat_t, err error) {
	var upper unix.Statfs_t
	if !c.Wanted() {
		return stat, unix.ECANCELED
	} else if err := errors.Join(unix.Fstatat(folder.fd, child, &stat, unix.AT_SYMLINK_NOFOLLOW), unix.Fstatfs(folder.fd, &upper)); err != nil {
		return stat, err
	} else if c.MaxBytes > 0 && int64(upper.Blocks-upper.Bfree)*upper.Bsize+stat.Size > c.MaxBytes {
		return stat, unix.ENOSPC
	}
	return stat, nil
}

// replace moves a folder's files to a new one, which then takes its name. If that fails, it moves them back.
func (c CopyUp) replace(old *openFolder) error {
	temporary := fmt.Sprintf(".jail-moving-%08x", rand.Uint32())
	if err := c.do(func() error { return unix.Mkdirat(old.parent, temporary, 0o700) }); err != nil {
		return err
	}
	fresh, err := openOnSameMount(old.parent, temporary, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(fresh)
	move := func(from, to int, child string) error {
		return c.do(func() error { return unix.Renameat2(from, child, to, child, unix.RENAME_NOREPLACE) })
	}
	moved := 0
	for ; moved < len(old.children) && err == nil; moved++ {
		// Again, since the program may have put another folder in this one's place.
		if _, err = c.admit(old, old.children[moved]); err == nil {
			err = move(old.fd, fresh, old.children[moved])
		}
	}
	if err == nil {
		err = c.do(func() error {
			_ = unix.Fchmod(fresh, old.stat.Mode&0o7777)
			_ = unix.UtimesNanoAt(fresh, ".", []unix.Timespec{old.stat.Atim, old.stat.Mtim}, 0)
			return unix.Renameat(old.parent, temporary, old.parent, old.name)
		})
	}
	if err != nil {
		for _, child := range old.children[:moved] {
			_ = move(fresh, old.fd, child)
		}
		_ = c.do(func() error { return unix.Unlinkat(old.parent, temporary, unix.AT_REMOVEDIR) })
	}
	return err
}
