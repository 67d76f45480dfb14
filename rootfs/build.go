package rootfs

import (
	"io/fs"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/script"
)

// A builder adds a plan's steps to a script.
type builder struct {
	*Plan
	s *script.Script
	// trees are the detached mounts of the sources.
	trees map[*Source]script.Word
	// stage, and root once the overlay is mounted, are descriptors.
	stage, root script.Word
	// packaged is the detached mount of the Packaged folder.
	packaged script.Word
	stat     script.Addr
	// folders are those made on the stage so far.
	folders   map[string]bool
	maskFiles int
	// retries counts the times that a path had to be opened again.
	retries script.Word
	reach   *reachCheck
}

// Enter adds the steps that build the root and make it the process's own, with the
// host's gone. It returns the stage. Everything made is owned by the user and group id.
//
// The process must be alone in a new mount namespace, with CAP_SYS_ADMIN over it.
func (p *Plan) Enter(s *script.Script, id int) (stage script.Word) {
	b := &builder{Plan: p, s: s, trees: map[*Source]script.Word{}, folders: map[string]bool{}, stat: s.Data(new(unix.Stat_t)), retries: s.Var()}
	// Otherwise a mount that the host makes later would propagate, writable, into a share.
	s.Call(OpMakePrivate.failed("make private the mounts under", "/"), unix.SYS_MOUNT, "", "/", "", unix.MS_REC|unix.MS_PRIVATE)
	// Open the sources first, while we have the caller's ids and the stage does not cover /tmp.
	for _, source := range p.Sources() {
		if source.Tree != nil {
			b.trees[source] = s.File(source.Tree)
		} else {
			b.trees[source] = b.detach(source)
			defer s.Close(b.trees[source])
		}
	}
	if p.Packaged != "" {
		// Left open, since the lock keeps a later run from removing the folder.
		s.Try(unix.SYS_FLOCK, s.Call(failed("open", p.Packaged), unix.SYS_OPENAT, unix.AT_FDCWD, p.Packaged+InUse, unix.O_CLOEXEC), unix.LOCK_SH)
		b.packaged = b.cloneTree(unix.AT_FDCWD, p.Packaged, p.Packaged)
		defer s.Close(b.packaged)
	}
	defer s.Try(unix.SYS_UMASK, s.Try(unix.SYS_UMASK, 0))
	s.Try(unix.SYS_SETFSGID, id) // these cannot report failure, but making the first file would
	s.Try(unix.SYS_SETFSUID, id)

	b.mountStage()
	b.fillStage()
	b.mountSystem()
	b.mountEntries()
	b.pivot()
	return b.stage
}

// mountSystem mounts the overlay and the host's system folders, then makes
// them all read-only at once. Only a root with an Upper, OneScratchMount or WritableRoot stays writable.
func (b *builder) mountSystem() {
	layers, attributes := plainLayers, uint64(readOnly)
	if b.Base.Path != "" || b.Upper.Path != "" {
		layers, attributes = b.stageImage()
	} else if b.Packaged != "" {
		b.ensure(baseDir)
		b.s.Call(OpMount.failed("mount", b.Packaged), unix.SYS_MOVE_MOUNT, b.packaged, "", unix.AT_FDCWD, baseDir, unix.MOVE_MOUNT_F_EMPTY_PATH)
		layers = baseLayers
	}
	overlay := rootDir
	if b.OneScratchMount {
		overlay = mergedDir
		b.ensure(overlay)
	}
	if b.Layered {
		b.mountLayered(overlay)
	} else {
		b.s.Call(OpOverlay.failed("mount the overlay on", "/"), unix.SYS_MOUNT, "root", overlay, "overlay", 0, "userxattr,"+layers)
	}
	if b.OneScratchMount {
		b.bind(skeletonDir, "/")
		for _, dir := range Merged {
			b.bind(overlay+dir, dir)
		}
	}
	for i := range b.Entries {
		if entry := &b.Entries[i]; entry.Kind == System {
			b.bind(entry.Path, entry.Path)
		}
	}
	b.root = b.s.Call(failed("open", "/"), unix.SYS_OPENAT, unix.AT_FDCWD, rootDir, unix.O_PATH|unix.O_CLOEXEC)
	b.s.Call(failed("make read-only", "/"), unix.SYS_MOUNT_SETATTR, unix.AT_FDCWD, rootDir, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attributes}, unix.MOUNT_ATTR_SIZE_VER0)
	if b.OneScratchMount || b.WritableRoot {
		b.s.Call(failed("make writable", "/"), unix.SYS_MOUNT_SETATTR, unix.AT_FDCWD, rootDir, 0, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}, unix.MOUNT_ATTR_SIZE_VER0)
	}
}

func (b *builder) mountEntries() {
	if b.hasOverlay() {
		b.mountOverlays()
	}
	for i := range b.Entries {
		switch entry := &b.Entries[i]; entry.Kind {
		case Device:
			b.bind(entry.Path, entry.Path)
		case Nodes:
			b.attachNodes(entry)
		case Scratch:
			if entry.OnDisk || !b.OneScratchMount && !b.WritableRoot {
				b.bind(entry.staged(entry.Path), entry.Path)
			}
		case Proc:
			b.s.Call(OpMountProc.failed("mount proc on", entry.Path), unix.SYS_MOUNT, "proc", rootDir+entry.Path, "proc", kernelFlags)
		case Queues:
			b.mountIfOffered("mqueue", rootDir+entry.Path, 0, func() {})
		case Interfaces:
			b.ensure(sysfsDir)
			b.mountIfOffered("sysfs", sysfsDir, unix.MS_RDONLY, func() { b.bind(sysfsDir+strings.TrimPrefix(entry.Path, "/sys"), entry.Path) })
		case Terminals:
			// The host has one pool of terminals, and max keeps the program from using it up.
			b.s.Call(OpMount.failed("mount devpts on", entry.Path), unix.SYS_MOUNT, "devpts", rootDir+entry.Path, "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "ptmxmode=666,mode=620,max=128")
		case Share:
			b.attachAndConfirm(entry)
			if entry.Writable && !b.VisiblePins {
				b.pinBeneath(i)
			}
		case Pin:
			if !entry.Writable || b.VisiblePins {
				b.attach(entry)
			}
		case Mask:
			if entry.Writable {
				b.replaceOrAttach(i)
			} else {
				b.attach(entry)
			}
		case Overlay, Copy:
			b.attachAndConfirm(entry)
		}
	}
}

// mountIfOffered does without a filesystem that the kernel lacks or refuses, as it refuses sysfs in a container that masks a part of its own.
func (b *builder) mountIfOffered(kind, target string, flags int, then func()) {
	absent, result := b.s.Label(), b.s.Try(unix.SYS_MOUNT, kind, target, kind, kernelFlags|flags)
	for _, errno := range []unix.Errno{unix.ENODEV, unix.EPERM, unix.EACCES} {
		b.s.Jump(result.FailedWith(errno), absent)
	}
	b.s.FailIf(result.Failed(), OpMount.failed("mount", kind))
	then()
	b.s.Mark(absent)
}

// bind mounts by name, and so is only for paths that no user controls.
func (b *builder) bind(source, target string) {
	b.s.Call(OpMount.failed("mount", target), unix.SYS_MOUNT, source, rootDir+target, 0, unix.MS_BIND|unix.MS_REC)
}

// attach mounts by descriptor, on a target whose symlinks cannot lead out of the root.
func (b *builder) attach(entry *Entry) {
	s, done, flags := b.s, b.s.Label(), 0
	if entry.Kind == Pin {
		flags = unix.O_NOFOLLOW
	}
	target := b.openInRoot(entry.Path, flags)
	if entry.Kind == Mask {
		s.Jump(target.FailedWith(unix.ENOENT), done)
	}
	// Anyone may enter /proc, whose mask is the only one in a plain run.
	if (entry.Kind == Mask || entry.Kind == Pin) && !Within(entry.Path, "/proc") {
		s.If(target.FailedWith(unix.EACCES), func() { b.jumpIfOutOfReach(entry.Path, done) })
	}
	s.FailIf(target.Failed(), func(errno error) error { return targetError(entry, errno) })

	tree := b.trees[&entry.Source]
	if entry.Kind != Share {
		tree = b.cover(entry, target)
	}
	attributes := uint64(readOnly)
	if entry.Writable {
		attributes = writable
	}
	b.restrict(tree, entry.Path, attributes)
	s.Call(func(errno error) error { return coverError(entry, errno) },
		unix.SYS_MOVE_MOUNT, tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	if entry.Kind != Share {
		s.Close(tree)
	}
	s.Close(target)
	s.Mark(done)
}

// openInRoot returns the result of opening a path, which is a string or points at one.
func (b *builder) openInRoot(path any, flags int) script.Word {
	const maxRetries = 100_000
	how := &unix.OpenHow{Flags: uint64(flags | unix.O_PATH | unix.O_CLOEXEC), Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	again := b.s.Here()
	fd := b.s.Try(unix.SYS_OPENAT2, b.root, path, how, unix.SizeofOpenHow)
	// openat2(2) fails a ".." with EAGAIN whenever anything on the host is renamed or mounted.
	b.s.If(fd.FailedWith(unix.EAGAIN), func() {
		b.s.Add(b.retries, 1)
		b.s.Jump(b.retries.Between(0, maxRetries), again)
	})
	return fd
}

// cover returns the tree that an entry other than a Share puts over target.
func (b *builder) cover(entry *Entry, target script.Word) script.Word {
	switch entry.Kind {
	case Pin:
		return b.cloneTree(target, "", entry.Path)
	case Copy:
		return b.cloneTree(unix.AT_FDCWD, entry.staged(entry.Path), entry.Path)
	case Overlay:
		return b.cloneTree(unix.AT_FDCWD, mergedPath(entry.Path), entry.Path)
	}
	if entry.Backing != "" {
		return b.cloneTree(unix.AT_FDCWD, ScratchPath(entry.Backing), entry.Path)
	}
	name := b.s.Var()
	b.s.Call(failed("open", entry.Path), unix.SYS_FSTAT, target, b.stat)
	b.s.Set(name, emptyDir)
	b.s.If(b.stat.Word(script.StatMode).And(unix.S_IFMT).IsNot(unix.S_IFDIR), func() {
		file := emptyFile
		if entry.Text != "" || entry.Writable {
			b.maskFiles++
			file = "mask-" + strconv.Itoa(b.maskFiles)
			b.createFile(file, entry.Text)
		}
		b.s.Set(name, file)
	})
	return b.cloneTree(unix.AT_FDCWD, name, entry.Path)
}

// cloneTree returns a new mount of a name in dir or, with no name, of dir itself. path is for errors.
func (b *builder) cloneTree(dir, name any, path string) script.Word {
	return b.s.Call(OpMount.failed("copy the mount of", path), unix.SYS_OPEN_TREE, dir, name, cloneFlags)
}

// restrict changes a whole tree's attributes. Unlike a remount it leaves
// alone the flags that a user namespace locks.
func (b *builder) restrict(tree script.Word, name string, attributes uint64) {
	b.s.Call(failed("restrict", name), unix.SYS_MOUNT_SETATTR, tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE,
		&unix.MountAttr{Attr_set: attributes, Propagation: unix.MS_PRIVATE}, unix.MOUNT_ATTR_SIZE_VER0)
}

// pivot stacks the old root on the new one and then detaches it.
func (b *builder) pivot() {
	b.s.Close(b.root)
	b.s.Call(failed("enter", "/"), unix.SYS_CHDIR, rootDir)
	b.s.Call(OpPivot.failed("pivot into", "/"), unix.SYS_PIVOT_ROOT, ".", ".")
	b.s.Call(OpMount.failed("detach the host's", "/"), unix.SYS_UMOUNT2, ".", unix.MNT_DETACH)
}

func failed(action, path string) script.Explain {
	return func(err error) error { return &fs.PathError{Op: action, Path: path, Err: err} }
}

func (op Op) failed(action, path string) script.Explain {
	return func(err error) error { return &MountError{op, failed(action, path)(err)} }
}
