package rootfs

import (
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

const (
	inert    = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnly = inert | unix.MOUNT_ATTR_RDONLY
)

// Enter builds the root and makes it the process's own, with the host's gone.
// It returns the stage. Everything made is owned by the user and group id.
//
// The process must be alone in a new mount namespace, with CAP_SYS_ADMIN over
// it, and the goroutine must be locked to its thread.
func (p Plan) Enter(id int) (stage *os.File, err error) {
	// Without this a mount that the host makes later would show, writable, in a share.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, OpMakePrivate.failed("make private the mounts under", "/", err)
	}
	// Sources come first, while we are still the caller and the stage covers nothing.
	for _, source := range p.Sources() {
		if source.Tree, err = source.detach(); err != nil {
			return nil, err
		}
		defer source.Tree.Close()
	}
	defer unix.Umask(unix.Umask(0))
	_ = unix.Setfsgid(id) // these cannot report failure, but making the first file would
	_ = unix.Setfsuid(id)

	if stage, err = p.mountStage(); err != nil {
		return nil, err
	}
	for _, step := range []func() error{p.fillStage, p.mountSystem, p.mountOverlays, p.mountRest, pivot} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return stage, nil
}

func (p Plan) mountRest() error {
	for i, entry := range p.Entries {
		var err error
		switch target := rootDir + entry.Path; entry.Kind {
		case Device:
			err = bind(entry.Path, entry.Path)
		case Scratch:
			err = bind(entry.staged(entry.Path), entry.Path)
		case Proc:
			err = OpMountProc.failed("mount proc on", entry.Path, unix.Mount("proc", target, "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""))
		case Terminals:
			// Terminals come from one pool for the whole host, hence the max.
			err = OpMount.failed("mount devpts on", entry.Path, unix.Mount("devpts", target, "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "ptmxmode=666,mode=620,max=128"))
		case Share:
			if err = attach(entry); err == nil && entry.Writable && !p.VisiblePins {
				err = p.pinBeneath(i)
			}
		case Pin:
			if !entry.Writable || p.VisiblePins {
				err = attach(entry)
			}
		case Mask:
			if !entry.Writable || !p.replaceInOverlay(i) {
				err = attach(entry)
			}
		case Overlay, Copy:
			err = attach(entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// bind mounts by name, and so is only for paths that no user controls.
func bind(source, target string) error {
	return OpMount.failed("mount", target, unix.Mount(source, rootDir+target, "", unix.MS_BIND|unix.MS_REC, ""))
}

// attach mounts by descriptor, on a target whose links cannot lead out of the root.
func attach(entry Entry) error {
	flags := 0
	if entry.Kind == Pin {
		flags = unix.O_NOFOLLOW
	}
	target, err := openInRoot(entry.Path, flags)
	switch {
	case err == unix.ENOENT && entry.Kind == Mask:
		return nil
	case err == unix.EACCES && (entry.Kind == Mask || entry.Kind == Pin):
		if outOfReach(entry.Path) {
			return nil
		}
		err = errors.New("a folder above it cannot be entered, so it cannot be hidden or protected; run chmod u+rX on that folder")
	case err == unix.ENOENT && entry.Kind != Pin:
		err = errors.New("it does not exist, and lies in a host folder where nothing is ever made; choose another destination with SRC:DST")
	}
	if err != nil {
		return OpMount.failed("find the mount point", entry.Path, err)
	}
	defer unix.Close(target)

	tree := entry.Source.Tree
	if entry.Kind != Share {
		if tree, err = cover(entry, target); err != nil {
			return err
		}
		defer tree.Close()
	}
	attributes := &unix.MountAttr{Attr_set: readOnly}
	if entry.Writable {
		attributes.Attr_set = inert
	}
	if err := restrict(tree, entry.Path, attributes); err != nil {
		return err
	}
	err = unix.MoveMount(int(tree.Fd()), "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	if err == unix.EINVAL || err == unix.ENOTDIR {
		err = errors.New("a file cannot cover a folder, nor a folder a file; choose another destination with SRC:DST")
	}
	return OpMount.failed("mount", entry.Path, err)
}

// outOfReach reports whether a path that we may not open lies in a folder of
// another owner's. The program has our ids and fewer rights, and cannot change that folder's mode.
func outOfReach(inside string) bool {
	dir, err := openInRoot(path.Dir(inside), 0)
	if err != nil {
		return err == unix.EACCES && inside != "/" && outOfReach(path.Dir(inside))
	}
	defer unix.Close(dir)
	var stat, stage unix.Stat_t
	return unix.Fstat(dir, &stat) == nil && unix.Stat(".", &stage) == nil && stat.Uid != stage.Uid
}

func openInRoot(path string, flags int) (int, error) {
	root, err := unix.Open(rootDir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(root)
	how := &unix.OpenHow{Flags: uint64(flags | unix.O_PATH | unix.O_CLOEXEC), Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	// The kernel gives up on a ".." whenever anything on the host is renamed or mounted.
	for range 1000 {
		if fd, err := unix.Openat2(root, path, how); err != unix.EAGAIN {
			return fd, err
		}
	}
	return -1, unix.EAGAIN
}

// cover returns the tree that an entry other than a Share puts over target.
func cover(entry Entry, target int) (*os.File, error) {
	switch entry.Kind {
	case Pin:
		return cloneTree(target, entry.Path)
	case Copy:
		return cloneStaged(entry.staged(entry.Path), entry.Path)
	case Overlay:
		return cloneStaged(mergedPath(entry.Path), entry.Path)
	}
	var stat unix.Stat_t
	if err := unix.Fstat(target, &stat); err != nil {
		return nil, failed("open", entry.Path, err)
	}
	name := emptyFile
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		name = emptyDir
	} else if entry.Text != "" || entry.Writable {
		name = "mask-" + layerName(entry.Path)
		if err := createFile(name, entry.Text); err != nil {
			return nil, err
		}
	}
	return cloneStaged(name, entry.Path)
}

// cloneStaged returns a new mount of something on the stage, which is to show at path.
func cloneStaged(name, path string) (*os.File, error) {
	staged, err := unix.Open(name, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, failed("open", name, err)
	}
	defer unix.Close(staged)
	return cloneTree(staged, path)
}

// pivot stacks the old root on the new one and then detaches it.
func pivot() error {
	if err := unix.Chdir(rootDir); err != nil {
		return failed("enter", "/", err)
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return OpPivot.failed("pivot into", "/", err)
	}
	return OpMount.failed("detach the host's", "/", unix.Unmount(".", unix.MNT_DETACH))
}
