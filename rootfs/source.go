package rootfs

import (
	"errors"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// A Source is a host file or folder, known by its inode so that what gets
// mounted is what was checked.
type Source struct {
	// Path is absolute and passes through no link.
	Path          string
	Device, Inode uint64
	Mode          uint32
	UID, GID      uint32
	// Tree, if set, is a detached mount of the source, made by MapOwner.
	Tree *os.File
}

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
	resolved, err := os.Readlink(descriptorPath(fd))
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

// MapOwner sets Tree to a mount on which file owners are translated by the
// user namespace userns. It needs root. It fails with EINVAL or EPERM on a
// filesystem that cannot translate, and then leaves Tree as a plain mount.
func (s *Source) MapOwner(userns *os.File) (err error) {
	if s.Tree, err = s.detach(); err != nil {
		return err
	}
	return restrict(s.Tree, s.Path, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(userns.Fd())})
}

func cloneTree(fd int, name string) (*os.File, error) {
	tree, err := unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	if err != nil {
		return nil, OpMount.failed("copy the mount of", name, err)
	}
	return os.NewFile(uintptr(tree), name), nil
}

// restrict changes a whole tree's attributes. Unlike a remount it leaves
// alone the flags that a user namespace locks.
func restrict(tree *os.File, name string, attributes *unix.MountAttr) error {
	attributes.Propagation = unix.MS_PRIVATE
	return failed("restrict", name, unix.MountSetattr(int(tree.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attributes))
}

func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// failed names the step and path of an error, if there is one.
func failed(step, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: step, Path: path, Err: err}
}

// An Op is a kind of mount operation. Hosts refuse each for different reasons.
type Op int

// The operations that a [MountError] tells apart.
const (
	OpMount Op = iota // any other
	OpMakePrivate
	OpMountProc
	OpOverlay
	OpPivot
)

// A MountError is the failure of a mount operation.
type MountError struct {
	Op Op
	error
}

func (e *MountError) Unwrap() error { return e.error }

func (op Op) failed(action, path string, err error) error {
	if err == nil {
		return nil
	}
	return &MountError{op, failed(action, path, err)}
}
