package rootfs

import (
	"errors"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// pinBeneath mounts the Writable pins of the share at an index, and then covers
// them with a second mount of the share.
//
// Linux refuses to rename or remove a name that is a mount point anywhere in
// the namespace, covered or not (is_local_mountpoint in fs/namei.c). So the
// pins still work, but the program sees one mount, and rename(2) into or out of
// a pinned folder does not fail with EXDEV.
func (p Plan) pinBeneath(index int) error {
	share, later := p.Entries[index], p.Entries[index+1:]
	inner := slices.DeleteFunc(slices.Clone(later), func(entry Entry) bool { return entry.Kind == Pin || entry.Kind == Mask })
	var pins []Entry
	for _, entry := range later {
		if entry.Kind == Pin && entry.Writable && Within(entry.Path, share.Path) && MountAt(inner, entry.Path) == nil {
			pins = append(pins, entry)
		}
	}
	if len(pins) == 0 {
		return nil
	}
	first := int(share.Source.Tree.Fd())
	second, err := cloneTree(first, "", share.Path)
	if err != nil {
		return err
	}
	defer second.Close()
	for _, pin := range pins {
		if err := attach(pin); err != nil {
			return err
		}
	}
	return OpMount.failed("mount", share.Path, unix.MoveMount(int(second.Fd()), "", first, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH))
}

// targetError explains why an entry's mount point could not be opened. It
// returns nil for a Mask or Pin of something that the program cannot reach either.
func targetError(entry Entry, err error) error {
	switch {
	case err == unix.EACCES && (entry.Kind == Mask || entry.Kind == Pin):
		if outOfReach(entry.Path) {
			return nil
		}
		err = errors.New("a folder above it cannot be entered, so it cannot be hidden or protected; run chmod u+rX on that folder")
	case err == unix.ENOENT && entry.Kind != Pin:
		err = errors.New("it does not exist, and lies in a host folder where nothing is ever made; choose another destination with SRC:DST")
	}
	return OpMount.failed("find the mount point", entry.Path, err)
}

// outOfReach reports whether a path that we may not open lies in a folder of
// another owner's. The program has our ids and fewer rights, and cannot change that folder's mode.
func outOfReach(inside string) bool {
	dir, err := openInRoot(path.Dir(inside), 0)
	if err != nil {
		return err == unix.EACCES && inside != "/" && outOfReach(path.Dir(inside))
	}
	defer unix.Close(dir)
	var stat, stage unix.Stat_t
	return unix.Fstat(dir, &stat) == nil && unix.Stat(".", &stage) == nil && stat.Uid != stage.Uid
}
