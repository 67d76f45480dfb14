package rootfs

import (
	"cmp"
	"path"

	"golang.org/x/sys/unix"
)

// LayeredSource is the source that mountinfo gives for a Layered root.
const LayeredSource = "layers"

// stageLayers mounts the plan's Layers on the stage, and puts the skeleton there if it belongs on disk.
func (b *builder) stageLayers() {
	b.stageSource(&b.Layers, layersDir, writable)
	b.folders[layersDir] = true
	if b.SkeletonOnDisk {
		b.ensure(layersDir + "/" + skeletonDir)
		b.ensure(skeletonDir)
		b.s.Call(OpMount.failed("mount", b.Layers.Path), unix.SYS_MOUNT, layersDir+"/"+skeletonDir, skeletonDir, 0, unix.MS_BIND)
	}
}

// mountLayered makes the skeleton the upper layer of the root's overlay, and shows that at target.
// It covers the skeleton too, so that each scratch folder that is mounted from there has the lower layers.
func (b *builder) mountLayered(target string) {
	lower, _ := b.stageStack("/")
	switch {
	case b.OwnedPackaged.Path != "":
		b.stageSource(&b.OwnedPackaged, ownedDir, readOnly)
		lower += ownedDir
	case b.Base.Path != "" || b.Packaged != "":
		lower += baseDir
	default:
		lower += emptyDir
	}
	for _, dir := range b.Opaque {
		b.ensure(skeletonDir + dir)
		b.s.Call(failed("empty", dir), unix.SYS_LSETXATTR, skeletonDir+dir, "user.overlay.opaque", "y", 1, 0)
	}
	// The work folder must be on the upper layer's mount.
	upper := skeletonDir
	if b.SkeletonOnDisk {
		upper = layersDir + "/" + skeletonDir
	}
	work := path.Join(path.Dir(upper), workDir)
	b.ensure(work)
	options := "userxattr,volatile,xino=on,lowerdir=" + lower + ",upperdir=" + upper + ",workdir=" + work
	b.s.Call(OpOverlay.failed("mount the overlay on", "/"), unix.SYS_MOUNT, LayeredSource, skeletonDir, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options)
	b.s.Call(OpMount.failed("mount", "/"), unix.SYS_MOUNT, skeletonDir, target, 0, unix.MS_BIND)
}

// LowerLayers lists the host folders beneath the upper layer of the Overlay entry at a path, or of a Layered root.
func (p *Plan) LowerLayers(inside string) (folders []string) {
	for _, layer := range p.Stack {
		if layer.Path == inside && !layer.Writable {
			folders = append(folders, layer.Source.Path)
		}
	}
	bottom := cmp.Or(p.Base.Path, p.OwnedPackaged.Path)
	if inside != "/" {
		bottom = MountAt(p.Entries, inside).Source.Path
	}
	if bottom == "" {
		return folders
	}
	return append(folders, bottom)
}

// Has reports whether a layer has something at an absolute path. It follows no symlink in the layer, since a program may have written that.
func Has(layer, inside string) bool {
	top, err := unix.Open(layer, int(withoutLinks.Flags), 0)
	if err != nil {
		return false
	}
	defer unix.Close(top)
	how := unix.OpenHow{Flags: withoutLinks.Flags | unix.O_NOFOLLOW, Resolve: withoutLinks.Resolve}
	fd, err := unix.Openat2(top, "."+inside, &how)
	if err == nil {
		unix.Close(fd)
	}
	return err == nil
}
