package rootfs

import "golang.org/x/sys/unix"

// mountSystem mounts the overlay and the host's system folders, then makes
// them all read-only at once.
func (p Plan) mountSystem() error {
	if err := unix.Mount("root", rootDir, "overlay", 0, "userxattr,lowerdir="+skeletonDir+":"+emptyDir); err != nil {
		return failed("mount the overlay on", "/", err)
	}
	for _, entry := range p.Entries {
		if entry.Kind == System {
			if err := bind(entry.Path, entry.Path); err != nil {
				return err
			}
		}
	}
	return failed("make read-only", "/", unix.MountSetattr(unix.AT_FDCWD, rootDir, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: readOnly}))
}
