package rootfs

import (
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
	second, err := cloneTree(first, share.Path)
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

// replaceInOverlay puts the Text of the Mask at an index in the upper layer of
// the Overlay that it lies in, if any. Unlike a mount, that file can be replaced
// by rename, which is how git writes its config. It reports whether it did so.
func (p Plan) replaceInOverlay(index int) bool {
	mask := p.Entries[index]
	if mount := MountAt(p.Entries[:index], mask.Path); mount == nil || mount.Kind != Overlay {
		return false
	}
	dir, err := openInRoot(path.Dir(mask.Path), unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	defer unix.Close(dir)
	// Opening the old file to write would first copy its content up.
	const temporary = ".jail-filtered"
	err = writeNew(dir, temporary, mask.Text, 0o644)
	if err == nil {
		err = unix.Renameat(dir, temporary, dir, path.Base(mask.Path))
	}
	if err != nil && err != unix.EEXIST {
		_ = unix.Unlinkat(dir, temporary, 0)
	}
	return err == nil
}
