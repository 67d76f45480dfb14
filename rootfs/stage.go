package rootfs

import (
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

// ScratchPath is where a path that lies in a Scratch or Copy entry is stored:
// beneath the plan's Layers if that entry is OnDisk, and otherwise beneath the stage.
func ScratchPath(inside string) string { return scratchDir + inside }

// staged is where the stage shows a path that lies in this Scratch or Copy entry.
func (e Entry) staged(inside string) string {
	if e.OnDisk {
		return layersDir + "/" + ScratchPath(inside)
	}
	return ScratchPath(inside)
}

// mountStage makes the stage the working folder and returns it.
func (p Plan) mountStage() (*os.File, error) {
	// Generated files take a page each, and must not count against ScratchBytes.
	var size, inodes int64
	if page := int64(os.Getpagesize()); p.ScratchBytes > 0 {
		size = p.ScratchBytes
		inodes = max(size/4096, 1024) + 4*int64(len(p.Entries))
		for _, entry := range p.Entries {
			if entry.Kind == File || entry.Kind == Mask {
				size += (int64(len(entry.Text)) + page - 1) / page * page
			}
		}
	}
	options := "mode=755,size=" + strconv.FormatInt(size, 10) + ",nr_inodes=" + strconv.FormatInt(inodes, 10)
	if err := unix.Mount("scratch", stagePath, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return nil, OpMount.failed("mount tmpfs on", stagePath, err)
	}
	if err := unix.Chdir(stagePath); err != nil {
		return nil, failed("enter", stagePath, err)
	}
	fd, err := unix.Open(".", unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, failed("open", stagePath, err)
	}
	return os.NewFile(uintptr(fd), "stage"), nil
}

// fillStage writes the skeleton, the scratch folders and every mount point.
// A mount point inside a share or system folder must already be there:
// nothing is ever made in the host's tree.
func (p Plan) fillStage() error {
	made := folders{".": true}
	for _, dir := range []string{skeletonDir, emptyDir, rootDir} {
		if err := made.ensure(dir); err != nil {
			return err
		}
	}
	if err := createFile(emptyFile, ""); err != nil {
		return err
	}
	if p.Layers.Path != "" || p.hasOverlay() {
		if err := stageSource(p.Layers, layersDir, writable); err != nil {
			return err
		}
		made[layersDir] = true
	}
	for i, entry := range p.Entries {
		if entry.Kind == Scratch || entry.Kind == Copy {
			if err := made.ensure(entry.staged(entry.Path)); err != nil {
				return err
			}
		}
		var err error
		switch mount := MountAt(p.Entries[:i], entry.Path); {
		case entry.Kind == Mask, entry.Kind == Pin:
		case mount == nil:
			err = made.place(skeletonDir+entry.Path, entry)
		case mount.Kind == Scratch, mount.Kind == Copy:
			err = made.place(mount.staged(entry.Path), entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// folders is the set of folders made so far.
type folders map[string]bool

func (made folders) ensure(dir string) error {
	if made[dir] {
		return nil
	}
	if err := made.ensure(path.Dir(dir)); err != nil {
		return err
	}
	made[dir] = true
	return failed("make the folder", dir, unix.Mkdir(dir, 0o755))
}

func (made folders) place(name string, entry Entry) error {
	if entry.Dir {
		return made.ensure(name)
	}
	if err := made.ensure(path.Dir(name)); err != nil {
		return err
	}
	if entry.Kind == Link {
		return failed("make the link", entry.Path, unix.Symlink(entry.Text, name))
	}
	return createFile(name, entry.Text) // a mount point has no text
}

func createFile(name, text string) error {
	if text == "" {
		return failed("make the file", name, unix.Mknod(name, unix.S_IFREG|0o644, 0))
	}
	return failed("make the file", name, writeNew(unix.AT_FDCWD, name, text))
}

func writeNew(dir int, name, text string) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	n, err := unix.Write(fd, []byte(text))
	if err == nil && n < len(text) {
		return unix.ENOSPC
	}
	return err
}
