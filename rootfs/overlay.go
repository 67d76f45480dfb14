package rootfs

import "golang.org/x/sys/unix"

// Where an image and its changes are attached on the stage. Older kernels take
// a layer only from a mount in the namespace.
const (
	baseDir    = "base"
	changesDir = "changes"
)

// mountSystem mounts the overlay and the host's system folders, then makes
// them all read-only at once. Only a root with an Upper stays writable.
func (p Plan) mountSystem() error {
	layers, attributes := "lowerdir="+skeletonDir+":"+emptyDir, uint64(readOnly)
	if p.Base.Tree != nil {
		if err := attachLayer(p.Base, baseDir, readOnly); err != nil {
			return err
		}
		layers = "lowerdir=" + skeletonDir + ":" + baseDir
	}
	if p.Upper.Tree != nil {
		if err := attachLayer(p.Upper, changesDir, inert); err != nil {
			return err
		}
		// Volatile, since the changes are copied out or thrown away, and dpkg syncs every file.
		layers, attributes = layers+",upperdir="+changesDir+"/upper,workdir="+changesDir+"/work,volatile", inert
	}
	if err := unix.Mount("root", rootDir, "overlay", 0, "userxattr,"+layers); err != nil {
		return OpOverlay.failed("mount the overlay on", "/", err)
	}
	for _, entry := range p.Entries {
		if entry.Kind == System {
			if err := bind(entry.Path, entry.Path); err != nil {
				return err
			}
		}
	}
	return failed("make read-only", "/", unix.MountSetattr(unix.AT_FDCWD, rootDir, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attributes}))
}

func attachLayer(layer Source, dir string, attributes uint64) error {
	if err := unix.Mkdir(dir, 0o755); err != nil {
		return failed("make the folder", dir, err)
	}
	if err := restrict(layer.Tree, layer.Path, &unix.MountAttr{Attr_set: attributes}); err != nil {
		return err
	}
	return OpMount.failed("mount", layer.Path, unix.MoveMount(int(layer.Tree.Fd()), "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH))
}
