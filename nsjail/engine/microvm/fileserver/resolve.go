package fileserver

import (
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// This file decides what the guest can reach. The host's kernel is only ever
// given one checked name in a folder that is already open, and follows no
// symlink. (openat2 could do the walk, but the sandbox's filter may refuse it.)

// maxDepth bounds the folders above a file. No path within PATH_MAX has more.
const maxDepth = unix.PathMax / 2

// covers are the folders at the top that show as empty, whether or not the host
// has them, for the guest to mount its own on. Each lists the names that it does serve.
var covers = map[string][]string{"dev": {"shm"}, "proc": nil, "sys": nil}

func isCover(folder *node, base string) bool {
	_, listed := covers[base]
	return listed && folder.id == fuse.FUSE_ROOT_ID
}

// checkName says whether the guest may know of a name in a folder.
func checkName(folder *node, base string) error {
	switch {
	case base == "" || base == "." || base == ".." || strings.ContainsAny(base, "/\x00"):
		return unix.EINVAL
	case len(base) > unix.NAME_MAX:
		return unix.ENAMETOOLONG
	case folder.id == fuse.FUSE_ROOT_ID && base == path.Base(wire.EngineDir),
		folder.cover && !slices.Contains(covers[folder.names[0].base], base):
		return unix.ENOENT
	}
	return nil
}

// procPath names the very file that fd is, for calls that take no O_PATH
// descriptor. If that is a symlink, they do not go on to follow it.
func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func duplicate(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

// openPath returns an O_PATH descriptor, which opens no FIFO or device. It
// refuses a procfs wherever that is mounted, since each has the engine's memory.
func openPath(folder int, base string, stat *unix.Stat_t) (int, error) {
	fd, err := unix.Openat(folder, base, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	var system unix.Statfs_t
	if err = unix.Fstat(fd, stat); err == nil {
		err = unix.Fstatfs(fd, &system)
	}
	if err == nil && system.Type == unix.PROC_SUPER_MAGIC {
		err = unix.EACCES
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// walk opens what is now at a name, starting from the root.
func (f *files) walk(at name, stat *unix.Stat_t) (int, error) {
	var above []string
	for id := at.folder; id != fuse.FUSE_ROOT_ID; {
		folder := f.nodes[id]
		if folder == nil || len(folder.names) == 0 {
			return -1, unix.ESTALE
		} else if len(above) == maxDepth {
			return -1, unix.ENAMETOOLONG
		}
		above, id = append(above, folder.names[0].base), folder.names[0].folder
	}
	fd, err := duplicate(f.root)
	if err != nil {
		return -1, err
	}
	for _, base := range slices.Backward(above) {
		next, err := unix.Openat(fd, base, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		unix.Close(fd)
		if err != nil {
			return -1, err
		}
		fd = next
	}
	defer unix.Close(fd)
	return openPath(fd, at.base, stat)
}

// find returns a new descriptor for a node: by one of its names, or else from what is held open.
func (f *files) find(n *node) (int, error) {
	if n.id == fuse.FUSE_ROOT_ID {
		return duplicate(f.root)
	}
	var failure error = unix.ESTALE
	for _, at := range n.names {
		var stat unix.Stat_t
		fd, err := f.walk(at, &stat)
		switch {
		case err == nil && identify(&stat) == n.identity:
			return fd, nil
		case err == nil:
			unix.Close(fd)
		case !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR):
			failure = err
		}
	}
	if fd, ok := f.pinned[n]; ok {
		return duplicate(fd)
	} else if len(n.handles) > 0 {
		return duplicate(n.handles[0].fd)
	}
	return -1, failure
}

// withNode calls use with a descriptor for a node, which is never a cover.
func (f *files) withNode(id uint64, use func(n *node, fd int) error) error {
	n := f.nodes[id]
	if n == nil {
		return unix.ESTALE
	} else if n.cover {
		return unix.EROFS
	}
	fd, err := f.find(n)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	defer n.track(fd)
	return use(n, fd)
}

// track keeps a node's identity true after a change to it, such as a copy-up.
func (n *node) track(fd int) {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) == nil {
		n.identity = identify(&stat)
	}
}

// withName calls change with a descriptor for a folder in which the guest may make or remove base.
func (f *files) withName(id uint64, base string, change func(folder *node, fd int) error) error {
	return f.withNode(id, func(folder *node, fd int) error {
		err := checkName(folder, base)
		switch {
		case folder.kind != unix.S_IFDIR:
			return unix.ENOTDIR
		case errors.Is(err, unix.ENOENT) || isCover(folder, base):
			return unix.EROFS
		case err != nil:
			return err
		}
		return change(folder, fd)
	})
}

// reopen opens a regular file or a folder. Opening a FIFO or a device would act on the host.
func reopen(n *node, fd, flags int) (int, error) {
	if n.kind != unix.S_IFREG && n.kind != unix.S_IFDIR {
		return -1, unix.EACCES
	}
	// O_NONBLOCK keeps another process's lease from stalling the server; see fcntl(2).
	return unix.Open(procPath(fd), flags|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
}

func status(err error) fuse.Status {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return fuse.Status(errno)
	} else if err != nil {
		return fuse.EIO
	}
	return fuse.OK
}
