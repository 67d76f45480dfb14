package fileserver

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// enter tells the guest of a node, which it must later forget once for each time.
func (f *files) enter(n *node, stat *unix.Stat_t, out *fuse.EntryOut) {
	n.lookups++
	out.NodeId = n.id
	out.SetEntryTimeout(n.region.cacheTime())
	out.SetAttrTimeout(f.describe(n, stat, &out.Attr))
}

func (f *files) lookup(folder *node, base string, out *fuse.EntryOut) error {
	if folder.kind != unix.S_IFDIR {
		return unix.ENOTDIR
	} else if err := checkName(folder, base); err != nil {
		return err
	} else if err := f.makeRoom(); err != nil {
		return err
	}
	var stat unix.Stat_t
	cover := isCover(folder, base)
	if cover {
		stat = coverStat(base)
	} else if fd, err := f.walk(name{folder.id, base}, &stat); err != nil {
		return err
	} else {
		unix.Close(fd)
	}
	n := f.nodeAt(folder, base, identify(&stat))
	n.cover = cover
	f.enter(n, &stat, out)
	return nil
}

func (f *files) Lookup(_ <-chan struct{}, in *fuse.InHeader, base string, out *fuse.EntryOut) fuse.Status {
	folder := f.nodes[in.NodeId]
	if folder == nil {
		return status(unix.ESTALE)
	}
	err := f.lookup(folder, base, out)
	if errors.Is(err, unix.ENOENT) && !folder.region.child(base).changing {
		out.SetEntryTimeout(longTime) // with node 0, this caches the absence
		return fuse.OK
	}
	return status(err)
}

// add makes a name by calling create, and tells the guest of its node.
func (f *files) add(id uint64, base string, out *fuse.EntryOut, create func(folder int) error) fuse.Status {
	return status(f.withName(id, base, func(folder *node, fd int) error {
		if err := f.makeRoom(); err != nil {
			return err
		} else if err := create(fd); err != nil {
			return err
		}
		return f.lookup(folder, base, out)
	}))
}

func (f *files) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, base string, out *fuse.EntryOut) fuse.Status {
	return f.add(in.NodeId, base, out, func(folder int) error { return unix.Mkdirat(folder, base, in.Mode&0o7777) })
}

// Mknod only makes the name. A FIFO's or a socket's data stays in the guest's kernel.
func (f *files) Mknod(_ <-chan struct{}, in *fuse.MknodIn, base string, out *fuse.EntryOut) fuse.Status {
	kind := in.Mode & unix.S_IFMT
	if kind != unix.S_IFREG && kind != unix.S_IFIFO && kind != unix.S_IFSOCK {
		return fuse.EPERM
	}
	return f.add(in.NodeId, base, out, func(folder int) error { return unix.Mknodat(folder, base, kind|in.Mode&0o7777, 0) })
}

func (f *files) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, base string, out *fuse.EntryOut) fuse.Status {
	return f.add(in.NodeId, base, out, func(folder int) error { return unix.Symlinkat(target, folder, base) })
}

// Link gives the new name the same node. sem_open(3) maps a file and ssh binds a
// socket before they link it, and the guest keeps both mappings and sockets by node.
func (f *files) Link(_ <-chan struct{}, in *fuse.LinkIn, base string, out *fuse.EntryOut) fuse.Status {
	return f.add(in.NodeId, base, out, func(folder int) error {
		return f.withNode(in.Oldnodeid, func(n *node, fd int) error {
			err := unix.Linkat(unix.AT_FDCWD, procPath(fd), folder, base, unix.AT_SYMLINK_FOLLOW)
			if err == nil {
				f.addName(n, name{in.NodeId, base})
			}
			return err
		})
	})
}

// changeName calls change, which moves or removes the file at a name, and then
// tracks its node. If that has lost its last name it is pinned, since a folder or
// a FIFO may be in use without a handle.
func (f *files) changeName(at name, change func() error) error {
	n := f.named[at]
	if n == nil {
		return change()
	}
	fd, err := f.find(n)
	if err != nil {
		return change()
	}
	err = change()
	n.track(fd)
	if _, pinned := f.pinned[n]; len(n.names) == 0 && n.kind != unix.S_IFREG && !pinned && f.mayOpen() == nil {
		f.pinned[n] = fd
	} else {
		unix.Close(fd)
	}
	return err
}

func (f *files) remove(at name, flags int) fuse.Status {
	return status(f.withName(at.folder, at.base, func(_ *node, folder int) error {
		return f.changeName(at, func() error {
			err := unix.Unlinkat(folder, at.base, flags)
			if err == nil {
				f.removeName(at)
			}
			return err
		})
	}))
}

func (f *files) Unlink(_ <-chan struct{}, in *fuse.InHeader, base string) fuse.Status {
	return f.remove(name{in.NodeId, base}, 0)
}

func (f *files) Rmdir(_ <-chan struct{}, in *fuse.InHeader, base string) fuse.Status {
	return f.remove(name{in.NodeId, base}, unix.AT_REMOVEDIR)
}

func (f *files) Rename(_ <-chan struct{}, in *fuse.RenameIn, oldBase, newBase string) fuse.Status {
	// RENAME_WHITEOUT would make a device.
	if in.Flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 {
		return fuse.EINVAL
	}
	from, to := name{in.NodeId, oldBase}, name{in.Newdir, newBase}
	rename := func(oldFolder, newFolder int) error {
		if err := unix.Renameat2(oldFolder, from.base, newFolder, to.base, uint(in.Flags)); err != nil {
			return err
		}
		moved, replaced := f.removeName(from), f.removeName(to)
		if moved != nil {
			f.addName(moved, to)
		}
		if replaced != nil && in.Flags&unix.RENAME_EXCHANGE != 0 {
			f.addName(replaced, from)
		}
		return nil
	}
	return status(f.withName(from.folder, from.base, func(_ *node, oldFolder int) error {
		return f.withName(to.folder, to.base, func(_ *node, newFolder int) error {
			return f.changeName(from, func() error {
				return f.changeName(to, func() error { return rename(oldFolder, newFolder) })
			})
		})
	}))
}
