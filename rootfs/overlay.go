package rootfs

import (
	"fmt"
	"hash/fnv"
	"path"

	"golang.org/x/sys/unix"
)

// layerName stands for a path in mount options, where commas and colons would need escaping.
func layerName(inside string) string {
	hash := fnv.New128a()
	hash.Write([]byte(inside))
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func mergedPath(inside string) string { return mergedDir + "-" + layerName(inside) }

// UpperPath is where the upper layer of the Overlay entry at a path lies:
// beneath the plan's Layers if it has those, and otherwise beneath the stage.
func UpperPath(inside string, hasLayers bool) string {
	if hasLayers {
		return layerName(inside)
	}
	return layersDir + "/" + layerName(inside)
}

// stageImage mounts the plan's Base and Upper on the stage, and returns the
// layers and attributes of the root's overlay.
func (p Plan) stageImage() (layers string, attributes uint64, err error) {
	layers, attributes = plainLayers, readOnly
	if p.Base.Tree != nil {
		if err := stageSource(p.Base, baseDir, readOnly); err != nil {
			return "", 0, err
		}
		layers = "lowerdir=" + skeletonDir + ":" + baseDir
	}
	if p.Upper.Tree != nil {
		if err := stageSource(p.Upper, changesDir, writable); err != nil {
			return "", 0, err
		}
		// Volatile, since the changes are copied out or thrown away, and dpkg syncs every file.
		layers, attributes = layers+",upperdir="+changesDir+"/upper,workdir="+changesDir+"/work,volatile", writable
	}
	return layers, attributes, nil
}

// mountOverlays mounts each Overlay entry on the stage, ready to be attached.
func (p Plan) mountOverlays() error {
	for _, entry := range p.Entries {
		if entry.Kind != Overlay {
			continue
		}
		name := layerName(entry.Path)
		lower, upper, merged := lowerDir+"-"+name, layersDir+"/"+name, mergedPath(entry.Path)
		if err := stageSource(entry.Source, lower, readOnly); err != nil {
			return err
		}
		for _, dir := range []string{upper, upper + "-work", merged} {
			// The top of an overlay shows its upper layer's mode.
			if err := unix.Mkdir(dir, entry.Source.Mode&0o777|0o700); err != nil {
				return failed("make the upper layer of", entry.Path, err)
			}
		}
		options := "userxattr,volatile,lowerdir=" + lower + ",upperdir=" + upper + ",workdir=" + upper + "-work"
		if err := unix.Mount("cow", merged, "overlay", 0, options); err != nil {
			return failed("share copy-on-write", entry.Source.Path, fmt.Errorf("the kernel's overlay refuses it (%w); copy it with --in instead", err))
		}
	}
	return nil
}

// stageSource makes a folder on the stage and mounts source on it, if that is
// set. Older kernels take an overlay's layer only from a mount in the namespace.
func stageSource(source Source, dir string, attributes uint64) error {
	if err := unix.Mkdir(dir, 0o755); err != nil || source.Path == "" {
		return failed("make the folder", dir, err)
	}
	if err := restrict(source.Tree, source.Path, &unix.MountAttr{Attr_set: attributes}); err != nil {
		return err
	}
	return OpMount.failed("mount", source.Path, unix.MoveMount(int(source.Tree.Fd()), "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH))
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
	err = writeNew(dir, temporary, mask.Text)
	if err == nil {
		err = unix.Renameat(dir, temporary, dir, path.Base(mask.Path))
	}
	if err != nil && err != unix.EEXIST {
		_ = unix.Unlinkat(dir, temporary, 0)
	}
	return err == nil
}
