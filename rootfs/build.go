package rootfs

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Enter builds the root and makes it the process's own, with the host's gone.
// It returns the stage. Everything made is owned by the user and group id.
//
// The process must be alone in a new mount namespace, with CAP_SYS_ADMIN over
// it, and the goroutine must be locked to its thread.
func (p Plan) Enter(id int) (stage *os.File, err error) {
	// Otherwise a mount that the host makes later would propagate, writable, into a share.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, OpMakePrivate.failed("make private the mounts under", "/", err)
	}
	// Open the sources first, while we have the caller's ids and the stage does not cover /tmp.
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
	for _, step := range []func() error{p.fillStage, p.mountSystem, p.mountEntries, pivot} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return stage, nil
}

// mountSystem mounts the overlay and the host's system folders, then makes
// them all read-only at once. Only a root with an Upper stays writable.
func (p Plan) mountSystem() error {
	layers, attributes := plainLayers, uint64(readOnly)
	if p.Base.Tree != nil || p.Upper.Tree != nil {
		var err error
		if layers, attributes, err = p.stageImage(); err != nil {
			return err
		}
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

func (p Plan) mountEntries() error {
	if p.hasOverlay() {
		if err := p.mountOverlays(); err != nil {
			return err
		}
	}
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
			// The host has one pool of terminals, and max keeps the program from using it up.
			err = OpMount.failed("mount devpts on", entry.Path, unix.Mount("devpts", target, "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "ptmxmode=666,mode=620,max=128"))
		case Share:
			err = attach(entry)
			if err == nil && entry.Writable && !p.VisiblePins {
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

// attach mounts by descriptor, on a target whose symlinks cannot lead out of the root.
func attach(entry Entry) error {
	flags := 0
	if entry.Kind == Pin {
		flags = unix.O_NOFOLLOW
	}
	target, err := openInRoot(entry.Path, flags)
	if err == unix.ENOENT && entry.Kind == Mask {
		return nil
	} else if err != nil {
		return targetError(entry, err)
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
		attributes.Attr_set = writable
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

func openInRoot(path string, flags int) (int, error) {
	root, err := unix.Open(rootDir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(root)
	how := &unix.OpenHow{Flags: uint64(flags | unix.O_PATH | unix.O_CLOEXEC), Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	// openat2(2) fails a ".." with EAGAIN whenever anything on the host is renamed or mounted.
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
		return cloneTree(target, "", entry.Path)
	case Copy:
		return cloneTree(unix.AT_FDCWD, entry.staged(entry.Path), entry.Path)
	case Overlay:
		return cloneTree(unix.AT_FDCWD, mergedPath(entry.Path), entry.Path)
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
	return cloneTree(unix.AT_FDCWD, name, entry.Path)
}

// cloneTree returns a new mount of a name in dir or, with no name, of dir itself. path is for errors.
func cloneTree(dir int, name, path string) (*os.File, error) {
	tree, err := unix.OpenTree(dir, name, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	if err != nil {
		return nil, OpMount.failed("copy the mount of", path, err)
	}
	return os.NewFile(uintptr(tree), path), nil
}

// restrict changes a whole tree's attributes. Unlike a remount it leaves
// alone the flags that a user namespace locks.
func restrict(tree *os.File, name string, attributes *unix.MountAttr) error {
	attributes.Propagation = unix.MS_PRIVATE
	return failed("restrict", name, unix.MountSetattr(int(tree.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attributes))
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

func failed(step, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: step, Path: path, Err: err}
}

func (op Op) failed(action, path string, err error) error {
	if err == nil {
		return nil
	}
	return &MountError{op, failed(action, path, err)}
}
