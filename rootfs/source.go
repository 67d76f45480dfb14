package rootfs

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Resolve follows path to a Source.
func Resolve(path string) (Source, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return Source{}, failed("open", path, err)
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return Source{}, failed("open", path, err)
	}
	resolved, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	if err != nil {
		return Source{}, err
	}
	return Source{Path: resolved, Device: stat.Dev, Inode: stat.Ino, Mode: stat.Mode, UID: stat.Uid, GID: stat.Gid}, nil
}

// IsDir reports whether the source is a folder.
func (s Source) IsDir() bool { return s.Mode&unix.S_IFMT == unix.S_IFDIR }

// detach returns a new mount of the source and all beneath it, attached
// nowhere. A descriptor from another mount namespace cannot be mounted, so
// the path is opened again and must lead to the same inode.
func (s Source) detach() (*os.File, error) {
	if s.Tree != nil {
		return s.Tree, nil
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, s.Path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, failed("open", s.Path, err)
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Dev != s.Device || stat.Ino != s.Inode {
		return nil, failed("open", s.Path, errors.New("it was replaced while the sandbox started; run again"))
	}
	return cloneTree(fd, s.Path)
}

// IDMap sets Tree to an idmapped mount, whose file owners are translated by
// the user namespace userns. It needs root. It fails with EINVAL or EPERM on a
// filesystem that cannot translate, and then leaves Tree as a plain mount.
func (s *Source) IDMap(userns *os.File) (err error) {
	if s.Tree, err = s.detach(); err != nil {
		return err
	}
	return restrict(s.Tree, s.Path, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(userns.Fd())})
}
