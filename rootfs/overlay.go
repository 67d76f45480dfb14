package rootfs

import (
	"fmt"
	"hash/fnv"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

// OverlaySource is the source that mountinfo gives for an Overlay entry.
const OverlaySource = "cow"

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
func (b *builder) stageImage() (layers string, attributes uint64) {
	layers, attributes = plainLayers, readOnly
	if b.Base.Path != "" {
		b.stageSource(&b.Base, baseDir, readOnly)
		layers = baseLayers
	}
	if b.Upper.Path != "" {
		b.stageSource(&b.Upper, changesDir, writable)
		// Volatile, since the changes are copied out or thrown away, and dpkg syncs every file.
		layers, attributes = layers+",upperdir="+changesDir+"/upper,workdir="+changesDir+"/work,volatile", writable
	}
	return layers, attributes
}

// mountOverlays mounts each Overlay entry on the stage, ready to be attached.
func (b *builder) mountOverlays() {
	for i := range b.Entries {
		entry := &b.Entries[i]
		if entry.Kind != Overlay {
			continue
		}
		name := layerName(entry.Path)
		lower, merged := lowerDir+"-"+name, mergedPath(entry.Path)
		b.stageSource(&entry.Source, lower, readOnly)
		above, changes := b.stageStack(entry.Path)
		upper, work, missing := changes+"/upper", changes+"/work", []string{merged}
		if changes == "" {
			upper, work = layersDir+"/"+name, layersDir+"/"+name+"-work"
			missing = append(missing, upper, work)
		}
		for _, dir := range missing {
			// The top of an overlay shows its upper layer's mode.
			made := b.s.Try(unix.SYS_MKDIRAT, unix.AT_FDCWD, dir, int(entry.Source.Mode&0o777|0o700))
			// One that is there already holds an earlier run's changes.
			b.s.If(made.FailedWith(unix.EEXIST).Not(), func() { b.s.FailIf(made.Failed(), failed("make the upper layer of", entry.Path)) })
		}
		refused := func(errno error) error {
			return failed("share copy-on-write", entry.Source.Path)(fmt.Errorf("the kernel's overlay refuses it (%w); copy it with --in instead", errno))
		}
		// Without xino, a file's device and inode numbers are its layer's, and differ from its folder's.
		b.s.Call(refused, unix.SYS_MOUNT, OverlaySource, merged, "overlay", 0, "userxattr,volatile,xino=on,lowerdir="+above+lower+",upperdir="+upper+",workdir="+work)
	}
}

// stageStack mounts the stored layers of a path on the stage. It returns the
// read-only ones, each followed by a colon, and the writable one, if any.
func (b *builder) stageStack(inside string) (above, changes string) {
	for i := range b.Stack {
		layer, dir := &b.Stack[i], storedDir+"-"+strconv.Itoa(i)
		switch {
		case layer.Path != inside:
		case layer.Writable:
			b.stageSource(&layer.Source, dir, writable)
			changes = dir
		default:
			b.stageSource(&layer.Source, dir, readOnly)
			above += dir + ":"
		}
	}
	return above, changes
}

// stageSource makes a folder on the stage and mounts source on it, if that is
// set. Older kernels take an overlay's layer only from a mount in the namespace.
func (b *builder) stageSource(source *Source, dir string, attributes uint64) {
	b.s.Call(failed("make the folder", dir), unix.SYS_MKDIRAT, unix.AT_FDCWD, dir, 0o755)
	if source.Path != "" {
		b.restrict(b.trees[source], source.Path, attributes)
		b.s.Call(OpMount.failed("mount", source.Path), unix.SYS_MOVE_MOUNT, b.trees[source], "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
}

// replaceOrAttach puts the Text of the Mask at an index in the upper layer of the
// Overlay that it lies in. Unlike a mount, that file can be replaced by rename,
// which is how git writes its config. Failing that, it attaches the mask.
func (b *builder) replaceOrAttach(index int) {
	s, mask, replaced := b.s, &b.Entries[index], b.s.Var()
	if mount := MountAt(b.Entries[:index], mask.Path); mount != nil && mount.Kind == Overlay {
		dir := b.openInRoot(path.Dir(mask.Path), unix.O_DIRECTORY)
		s.If(dir.Failed().Not(), func() {
			// Opening the old file to write would first copy its content up.
			const temporary = ".jail-filtered"
			file := s.Try(unix.SYS_OPENAT, dir, temporary, createFlags, 0o644)
			s.If(file.Failed().Not(), func() {
				written := s.Try(unix.SYS_WRITE, file, []byte(mask.Text), len(mask.Text))
				s.Close(file)
				s.If(written.Is(len(mask.Text)), func() {
					s.If(s.Try(unix.SYS_RENAMEAT, dir, temporary, dir, path.Base(mask.Path)).Is(0), func() { s.Set(replaced, 1) })
				})
				s.If(replaced.Is(0), func() { s.Try(unix.SYS_UNLINKAT, dir, temporary, 0) })
			})
			s.Close(dir)
		})
	}
	s.If(replaced.Is(0), func() { b.attach(mask) })
}
