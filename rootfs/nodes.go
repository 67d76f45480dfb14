package rootfs

import (
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// NodeTree returns a detached tmpfs that holds a node for a host's device, which only uid may open.
// It takes the host's root, since a filesystem that was made in a user namespace opens no device.
func NodeTree(device string, uid int) (*os.File, error) {
	var stat unix.Stat_t
	if err := unix.Stat(device, &stat); err != nil {
		return nil, os.NewSyscallError("stat", err)
	}
	context, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("fsopen", err)
	}
	defer unix.Close(context)
	if err = unix.FsconfigSetString(context, "mode", "755"); err == nil {
		err = unix.FsconfigCreate(context)
	}
	if err != nil {
		return nil, os.NewSyscallError("fsconfig", err)
	}
	tree, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("fsmount", err)
	}
	name := path.Base(device)
	if err = unix.Mknodat(tree, name, unix.S_IFCHR|0o600, int(stat.Rdev)); err == nil {
		err = unix.Fchownat(tree, name, uid, -1, 0)
	}
	if err != nil {
		unix.Close(tree)
		return nil, os.NewSyscallError("make the node", err)
	}
	return os.NewFile(uintptr(tree), device), nil
}

// attachNodes is not [builder.attach], which disables devices.
func (b *builder) attachNodes(entry *Entry) {
	tree := b.s.File(entry.Source.Tree)
	b.s.Call(OpMount.failed("mount", entry.Path), unix.SYS_MOVE_MOUNT, tree, "", unix.AT_FDCWD, rootDir+entry.Path, unix.MOVE_MOUNT_F_EMPTY_PATH)
}
