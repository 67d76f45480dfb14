package fileserver

import (
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

func (f *files) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if err := f.mayOpen(); err != nil {
		return status(err)
	} else if n := f.nodes[in.NodeId]; n != nil && n.cover {
		f.addHandle(n, -1, out)
		return fuse.OK
	}
	return status(f.withNode(in.NodeId, func(n *node, path int) error {
		fd, err := reopen(n, path, unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			return err
		}
		f.addHandle(n, fd, out)
		if !n.region.changing {
			out.OpenFlags = fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_CACHE_DIR
		}
		return nil
	}))
}

func (f *files) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return f.Fsync(cancel, in)
}

func (f *files) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return status(f.list(in, func(_ *node, entry fuse.DirEntry) bool { return out.AddDirEntry(entry) }))
}

func (f *files) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return status(f.list(in, func(folder *node, entry fuse.DirEntry) bool {
		details := out.AddDirLookupEntry(entry)
		if details != nil {
			_ = f.lookup(folder, entry.Name, details) // an entry may go without details, as "." must
		}
		return details != nil
	}))
}

// list calls add for the entries from the guest's offset on, until it has no more room.
func (f *files) list(in *fuse.ReadIn, add func(*node, fuse.DirEntry) bool) error {
	h := f.handles[in.Fh]
	if h == nil || f.nodes[h.node.id] == nil {
		return unix.EBADF
	}
	if h.node.id != fuse.FUSE_ROOT_ID && !h.node.cover {
		return f.readEntries(h.fd, in.Offset, func(entry fuse.DirEntry) bool { return add(h.node, entry) })
	}
	entries, err := f.editedEntries(h)
	for i := in.Offset; i < uint64(len(entries)); i++ {
		entries[i].Off = i + 1
		if !add(h.node, entries[i]) {
			break
		}
	}
	return err
}

func (f *files) readEntries(fd int, offset uint64, add func(fuse.DirEntry) bool) error {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	} else if _, err := unix.Seek(fd, int64(offset), io.SeekStart); err != nil {
		return err
	}
	buffer := make([]byte, 4096)
	for {
		size, err := unix.Getdents(fd, buffer)
		if err != nil || size == 0 {
			return err
		}
		for rest := buffer[:size]; len(rest) > 0; {
			var entry fuse.DirEntry
			rest = rest[entry.Parse(rest):]
			entry.Ino = f.inodeNumber(stat.Dev, entry.Ino)
			if !add(entry) {
				return nil
			}
		}
	}
}

// maxRootEntries bounds the listing of the root, which is edited in memory.
const maxRootEntries = 1 << 14

// editedEntries lists a cover or the root, where the guest does not see what the host has.
func (f *files) editedEntries(h *handle) (entries []fuse.DirEntry, err error) {
	addFolder := func(base string, stat *unix.Stat_t) {
		entries = append(entries, fuse.DirEntry{Name: base, Mode: stat.Mode, Ino: f.inodeNumber(stat.Dev, stat.Ino)})
	}
	if h.node.cover {
		entries = []fuse.DirEntry{{Name: ".", Mode: unix.S_IFDIR}, {Name: "..", Mode: unix.S_IFDIR}}
		for _, base := range covers[h.node.names[0].base] {
			var stat unix.Stat_t
			if fd, err := f.walk(name{h.node.id, base}, &stat); err == nil {
				unix.Close(fd)
				addFolder(base, &stat)
			}
		}
		return entries, nil
	}
	for _, base := range slices.Sorted(maps.Keys(covers)) {
		addFolder(base, new(coverStat(base)))
	}
	err = f.readEntries(h.fd, 0, func(entry fuse.DirEntry) bool {
		if !isCover(h.node, entry.Name) && !errors.Is(checkName(h.node, entry.Name), unix.ENOENT) {
			entries = append(entries, entry)
		}
		return len(entries) <= maxRootEntries
	})
	if len(entries) > maxRootEntries {
		return nil, unix.EOVERFLOW
	}
	return entries, err
}
