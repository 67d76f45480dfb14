package rootfs

import (
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ScratchPath is where a path that lies in a Scratch entry is stored, and CopyPath one in a Copy
// entry: beneath the plan's Layers if that entry is OnDisk, and otherwise beneath the stage.
func ScratchPath(inside string) string { return skeletonDir + inside }
func CopyPath(inside string) string    { return copiesDir + inside }

// staged is where the stage shows a path that lies in this Scratch or Copy entry.
func (e Entry) staged(inside string) string {
	name := ScratchPath(inside)
	if e.Kind == Copy {
		name = CopyPath(inside)
	}
	if e.OnDisk {
		return layersDir + "/" + name
	}
	return name
}

// mountStage makes the stage the working folder.
func (b *builder) mountStage() {
	// Generated files take a page each, and must not count against ScratchBytes.
	var size, inodes int64
	if page := int64(os.Getpagesize()); b.ScratchBytes > 0 {
		size = b.ScratchBytes
		inodes = max(size/4096, 1024) + 4*int64(len(b.Entries))
		for _, entry := range b.Entries {
			if entry.Kind == File || entry.Kind == Mask {
				size += (int64(len(entry.Text)) + page - 1) / page * page
			}
		}
	}
	options := "mode=755,size=" + strconv.FormatInt(size, 10) + ",nr_inodes=" + strconv.FormatInt(inodes, 10)
	b.s.Call(OpMount.failed("mount tmpfs on", stagePath), unix.SYS_MOUNT, "scratch", stagePath, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options)
	b.s.Call(failed("enter", stagePath), unix.SYS_CHDIR, stagePath)
	b.stage = b.s.Call(failed("open", stagePath), unix.SYS_OPENAT, unix.AT_FDCWD, ".", unix.O_DIRECTORY|unix.O_CLOEXEC)
}

// fillStage writes the skeleton, the scratch folders and every mount point.
// A mount point inside a share or system folder must already be there:
// nothing is ever made in the host's tree.
func (b *builder) fillStage() {
	for _, dir := range []string{emptyDir, rootDir} {
		b.ensure(dir)
	}
	b.createFile(emptyFile, "")
	if b.Layers.Path != "" || b.hasOverlay() {
		b.stageLayers()
	}
	for _, dir := range Merged {
		b.ensure(skeletonDir + dir)
	}
	for i := range b.Entries {
		entry := &b.Entries[i]
		if entry.Kind == Scratch || entry.Kind == Copy {
			b.makeFolder(entry.staged(entry.Path), entry.Sticky)
		}
		if entry.Kind == Mask || entry.Kind == Pin {
			continue
		}
		if mount := MountAt(b.Entries[:i], entry.Path); mount == nil {
			b.place(skeletonDir+entry.Path, entry)
		} else if mount.Kind == Scratch || mount.Kind == Copy {
			b.place(mount.staged(entry.Path), entry)
		}
	}
}

// ensure makes a folder, and those above it, unless it has been made.
func (b *builder) ensure(dir string) { b.makeFolder(dir, false) }

func (b *builder) makeFolder(dir string, sticky bool) {
	if dir == "." || b.folders[dir] {
		return
	}
	mode := 0o755
	if sticky {
		mode = 0o1777
	} else if inside, found := strings.CutPrefix(strings.TrimPrefix(dir, layersDir+"/"), skeletonDir); found && b.OneScratchMount && MountAt(b.Entries, inside) == nil {
		mode = 0o555 // access(2) knows nothing of Landlock, and would call it writable
	}
	b.ensure(path.Dir(dir))
	b.folders[dir] = true
	b.s.Call(failed("make the folder", dir), unix.SYS_MKDIRAT, unix.AT_FDCWD, dir, mode)
}

func (b *builder) place(name string, entry *Entry) {
	b.ensure(path.Dir(name))
	switch {
	case entry.Dir:
		b.ensure(name)
	case entry.Kind == Link:
		b.s.Call(failed("make the link", entry.Path), unix.SYS_SYMLINKAT, entry.Text, unix.AT_FDCWD, name)
	default:
		b.createFile(name, entry.Text) // a mount point has no text
	}
}

func (b *builder) createFile(name, text string) {
	explain := failed("make the file", name)
	if text == "" {
		b.s.Call(explain, unix.SYS_MKNODAT, unix.AT_FDCWD, name, unix.S_IFREG|0o644)
		return
	}
	file := b.s.Call(explain, unix.SYS_OPENAT, unix.AT_FDCWD, name, createFlags, 0o644)
	written := b.s.Call(explain, unix.SYS_WRITE, file, []byte(text), len(text))
	b.s.FailIf(written.IsNot(len(text)), func(error) error { return explain(unix.ENOSPC) })
	b.s.Close(file)
}
