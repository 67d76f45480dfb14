package fileserver

import (
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// How long the guest may keep a name or a file's attributes.
const (
	longTime  = time.Hour
	briefTime = 100 * time.Millisecond
)

func (r *region) cacheTime() time.Duration {
	if r.changing {
		return briefTime
	}
	return longTime
}

// inodeNumber keeps apart the files of different file systems, which cp and diff would take for the same.
func (f *files) inodeNumber(device, inode uint64) uint64 {
	if _, known := f.devices[device]; !known {
		f.devices[device] = uint64(len(f.devices))
	}
	return inode ^ f.devices[device]<<48
}

// coverStat describes a cover. No file system has device 0, and the names differ in their first letter.
func coverStat(base string) unix.Stat_t {
	return unix.Stat_t{Mode: unix.S_IFDIR | 0o555, Nlink: 2, Ino: uint64(base[0])}
}

// describe fills in attributes, and returns how long they may be cached.
func (f *files) describe(n *node, stat *unix.Stat_t, out *fuse.Attr) time.Duration {
	*out = fuse.Attr{
		Ino: f.inodeNumber(stat.Dev, stat.Ino), Mode: stat.Mode, Nlink: uint32(stat.Nlink), Rdev: uint32(stat.Rdev),
		Size: uint64(stat.Size), Blocks: uint64(stat.Blocks), Blksize: uint32(stat.Blksize),
		Owner: fuse.Owner{Uid: stat.Uid, Gid: stat.Gid},
		Atime: uint64(stat.Atim.Sec), Atimensec: uint32(stat.Atim.Nsec),
		Mtime: uint64(stat.Mtim.Sec), Mtimensec: uint32(stat.Mtim.Nsec),
		Ctime: uint64(stat.Ctim.Sec), Ctimensec: uint32(stat.Ctim.Nsec),
	}
	if n.region.changing && n.kind == unix.S_IFREG && out.Nlink > uint32(max(len(n.names), 1)) {
		return 0 // the guest may be changing it through another node
	}
	return n.region.cacheTime()
}

func (f *files) attributes(n *node, fd int, out *fuse.AttrOut) error {
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	out.SetTimeout(f.describe(n, &stat, &out.Attr))
	return err
}

func (f *files) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	if n := f.nodes[in.NodeId]; n != nil && n.cover {
		stat := coverStat(n.names[0].base)
		out.SetTimeout(f.describe(n, &stat, &out.Attr))
		return fuse.OK
	}
	return status(f.withNode(in.NodeId, func(n *node, fd int) error { return f.attributes(n, fd, out) }))
}

func (f *files) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return status(f.withNode(in.NodeId, func(n *node, fd int) error {
		for _, set := range []func(*fuse.SetAttrIn, *node, int) error{setOwner, setMode, f.setSize, setTimes} {
			if err := set(in, n, fd); err != nil {
				return err
			}
		}
		return f.attributes(n, fd, out)
	}))
}

func setOwner(in *fuse.SetAttrIn, _ *node, fd int) error {
	uid, setUID := in.GetUID()
	gid, setGID := in.GetGID()
	if !setUID && !setGID {
		return nil
	}
	return unix.Fchownat(fd, "", int(uid), int(gid), unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW)
}

func setMode(in *fuse.SetAttrIn, n *node, fd int) error {
	mode, set := in.GetMode()
	if !set {
		return nil
	} else if n.kind == unix.S_IFLNK {
		return unix.EOPNOTSUPP
	}
	return unix.Chmod(procPath(fd), mode)
}

// setSize uses the guest's handle if there is one, which may be writable when the file no longer is.
func (f *files) setSize(in *fuse.SetAttrIn, _ *node, fd int) error {
	size, set := in.GetSize()
	if !set {
		return nil
	} else if id, open := in.GetFh(); open {
		return unix.Ftruncate(f.descriptor(id), int64(size))
	}
	return unix.Truncate(procPath(fd), int64(size))
}

func setTimes(in *fuse.SetAttrIn, _ *node, fd int) error {
	if in.Valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) == 0 {
		return nil
	}
	// UTIME_NOW needs only the right to write, where a given time needs the owner; see utimensat(2).
	pick := func(set, now uint32, seconds uint64, nanoseconds uint32) unix.Timespec {
		switch {
		case in.Valid&set == 0:
			return unix.Timespec{Nsec: unix.UTIME_OMIT}
		case in.Valid&now != 0:
			return unix.Timespec{Nsec: unix.UTIME_NOW}
		}
		return unix.Timespec{Sec: int64(seconds), Nsec: int64(nanoseconds)}
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, procPath(fd), []unix.Timespec{
		pick(fuse.FATTR_ATIME, fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec),
		pick(fuse.FATTR_MTIME, fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec),
	}, 0)
}

func (f *files) Access(_ <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	if n := f.nodes[in.NodeId]; n != nil && n.cover && in.Mask&unix.W_OK == 0 {
		return fuse.OK
	}
	return status(f.withNode(in.NodeId, func(_ *node, fd int) error { return unix.Access(procPath(fd), in.Mask) }))
}

func (f *files) StatFs(_ <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	id := in.NodeId
	if n := f.nodes[id]; n != nil && n.cover {
		id = fuse.FUSE_ROOT_ID
	}
	return status(f.withNode(id, func(_ *node, fd int) error {
		var system syscall.Statfs_t
		err := syscall.Fstatfs(fd, &system)
		out.FromStatfsT(&system)
		return err
	}))
}

func (f *files) Readlink(_ <-chan struct{}, in *fuse.InHeader) (target []byte, _ fuse.Status) {
	err := f.withNode(in.NodeId, func(_ *node, fd int) error {
		buffer := make([]byte, unix.PathMax)
		size, err := unix.Readlinkat(fd, "", buffer)
		target = buffer[:max(size, 0)]
		return err
	})
	return target, status(err)
}
