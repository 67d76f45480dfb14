package fileserver

import (
	"errors"
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	// openFlags are those of the guest's that reach the host. O_APPEND is left to
	// each write, and the guest turns O_SYNC into requests of its own.
	openFlags = unix.O_ACCMODE | unix.O_TRUNC
	// openToExecute is the kernel's __FMODE_EXEC, which marks an open by execve.
	openToExecute = 0x20
	// maxCopy keeps one copy_file_range from holding up other requests for long.
	maxCopy = 16 << 20
)

// A handle is a file or a folder that the guest has open.
type handle struct {
	node *node
	fd   int // -1 for a cover
}

// A version tells whether a file's content has changed. The zero value is of no file.
type version struct {
	size    int64
	changed unix.Timespec
}

func (f *files) mayOpen() error {
	if len(f.handles)+len(f.pinned) >= f.maxOpen {
		return unix.ENFILE
	}
	return nil
}

func (f *files) addHandle(n *node, fd int, out *fuse.OpenOut) {
	f.lastID++
	h := &handle{n, fd}
	f.handles[f.lastID], n.handles = h, append(n.handles, h)
	out.Fh = f.lastID
}

// descriptor returns -1 for an unknown handle, so that any call on it gives EBADF.
func (f *files) descriptor(id uint64) int {
	if h := f.handles[id]; h != nil {
		return h.fd
	}
	return -1
}

func (f *files) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return status(f.open(in.NodeId, in.Flags, out))
}

func (f *files) open(id uint64, flags uint32, out *fuse.OpenOut) error {
	return f.withNode(id, func(n *node, path int) error {
		if err := f.mayOpen(); err != nil {
			return err
		}
		if flags&openToExecute != 0 {
			if err := unix.Access(procPath(path), unix.X_OK); err != nil {
				return err
			}
		}
		fd, err := reopen(n, path, int(flags&openFlags))
		if err != nil {
			return err
		}
		f.addHandle(n, fd, out)
		if !n.region.changing || n.stillCached(fd) {
			out.OpenFlags = fuse.FOPEN_KEEP_CACHE
		} else {
			f.expireAttributes(n) // or a read would stop at the old size
		}
		return nil
	})
}

// stillCached reports whether the file is as it was when last opened. Some
// file systems keep whole seconds, so a recent change could hide a second one.
func (n *node) stillCached(fd int) bool {
	var stat unix.Stat_t
	before := n.cached
	n.cached = version{}
	if unix.Fstat(fd, &stat) != nil || time.Since(time.Unix(stat.Ctim.Unix())) < 2*time.Second {
		return false
	}
	n.cached = version{stat.Size, stat.Ctim}
	return n.cached == before
}

// create opens a new file with flags that cannot open an old one. place gives it its node.
func (f *files) create(folder int, base string, flags int, mode uint32, out *fuse.CreateOut, place func(identity) *node) error {
	if err := errors.Join(f.mayOpen(), f.makeRoom()); err != nil {
		return err
	}
	fd, err := unix.Openat(folder, base, flags|unix.O_CLOEXEC, mode&0o7777)
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		unix.Close(fd)
		return err
	}
	n := place(identify(&stat))
	f.enter(n, &stat, &out.EntryOut)
	f.addHandle(n, fd, &out.OpenOut)
	return nil
}

func (f *files) Create(_ <-chan struct{}, in *fuse.CreateIn, base string, out *fuse.CreateOut) fuse.Status {
	err := f.withName(in.NodeId, base, func(folder *node, fd int) error {
		// O_EXCL follows no symlink, and opens no FIFO that has appeared since the guest looked.
		return f.create(fd, base, int(in.Flags&openFlags)|unix.O_CREAT|unix.O_EXCL, in.Mode, out, func(id identity) *node {
			f.removeName(name{folder.id, base})
			return f.nodeAt(folder, base, id)
		})
	})
	if errors.Is(err, unix.EEXIST) && in.Flags&unix.O_EXCL == 0 {
		err = unix.ESTALE // the guest looks again, and opens what is there
	}
	return status(err)
}

func (f *files) Tmpfile(_ <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	return status(f.withNode(in.NodeId, func(folder *node, fd int) error {
		return f.create(fd, ".", int(in.Flags&(unix.O_ACCMODE|unix.O_EXCL))|unix.O_TMPFILE, in.Mode, out, func(id identity) *node {
			return f.newNode(id, folder.region)
		})
	}))
}

func (f *files) Release(_ <-chan struct{}, in *fuse.ReleaseIn) { f.ReleaseDir(in) }

func (f *files) ReleaseDir(in *fuse.ReleaseIn) {
	if h := f.handles[in.Fh]; h != nil {
		unix.Close(h.fd)
		delete(f.handles, in.Fh)
		h.node.handles = slices.DeleteFunc(h.node.handles, func(other *handle) bool { return other == h })
	}
}

// Flush has nothing to do, since writes go straight through. ENOSYS stops the guest asking at each close.
func (f *files) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }

func (f *files) Read(_ <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	size, err := unix.Pread(f.descriptor(in.Fh), buffer, int64(in.Offset))
	if err != nil {
		return nil, status(err)
	}
	return fuse.ReadResultData(buffer[:size]), fuse.OK
}

func (f *files) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	// The host may have appended too, so it picks the offset, except for a mapped page that is written back.
	flags := 0
	if in.Flags&unix.O_APPEND != 0 && in.WriteFlags&fuse.WRITE_CACHE == 0 {
		flags = unix.RWF_APPEND
	}
	size, err := unix.Pwritev2(f.descriptor(in.Fh), [][]byte{data}, int64(in.Offset), flags)
	return uint32(max(size, 0)), status(err)
}

func (f *files) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return status(unix.Fsync(f.descriptor(in.Fh)))
}

func (f *files) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return status(unix.Fallocate(f.descriptor(in.Fh), in.Mode, int64(in.Offset), int64(in.Length)))
}

func (f *files) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	offset, err := unix.Seek(f.descriptor(in.Fh), int64(in.Offset), int(in.Whence))
	out.Offset = uint64(offset)
	return status(err)
}

func (f *files) CopyFileRange(_ <-chan struct{}, in *fuse.CopyFileRangeIn) (uint32, fuse.Status) {
	from, to := int64(in.OffIn), int64(in.OffOut)
	size, err := unix.CopyFileRange(f.descriptor(in.FhIn), &from, f.descriptor(in.FhOut), &to, int(min(in.Len, maxCopy)), 0)
	return uint32(max(size, 0)), status(err)
}
