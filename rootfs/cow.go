package rootfs

import (
	"fmt"
	"hash/fnv"

	"golang.org/x/sys/unix"
)

// Where the stage holds each Overlay entry's parts.
const (
	layersDir = "layers"
	lowerDir  = "lower"
	mergedDir = "merged"
)

// layerName stands for a path in mount options, where commas and colons would need escaping.
func layerName(inside string) string {
	hash := fnv.New128a()
	hash.Write([]byte(inside))
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func mergedPath(inside string) string { return mergedDir + "-" + layerName(inside) }

// UpperPath is where the upper layer of the Overlay entry at a path lies:
// beneath Layers if that is set, and otherwise beneath the stage.
func (p Plan) UpperPath(inside string) string {
	if p.Layers.Path != "" {
		return layerName(inside)
	}
	return layersDir + "/" + layerName(inside)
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
// set. An overlay's layers must be attached somewhere.
func stageSource(source Source, dir string, attributes uint64) error {
	if err := unix.Mkdir(dir, 0o755); err != nil || source.Path == "" {
		return failed("make the folder", dir, err)
	}
	if err := restrict(source.Tree, source.Path, &unix.MountAttr{Attr_set: attributes}); err != nil {
		return err
	}
	return OpMount.failed("mount", source.Path, unix.MoveMount(int(source.Tree.Fd()), "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH))
}
