package review

import (
	"cmp"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/workspace"
)

// host reaches the host's files by absolute paths that pass through no symlink.
type host struct{ root *os.File }

func (h host) inspect(name string) (*workspace.Node, error) {
	return workspace.Inspect(int(h.root.Fd()), name[1:])
}

func (h host) open(name string, flags int) (*os.File, error) {
	fd, err := unix.Openat2(int(h.root.Fd()), cmp.Or(name[1:], "."), &unix.OpenHow{
		Flags: uint64(flags | unix.O_CLOEXEC | unix.O_NOFOLLOW), Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// in calls do with the folder that holds name, and the last part of name.
func (h host) in(name string, do func(dir int, base string) error) error {
	dir, err := h.open(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer dir.Close()
	return do(int(dir.Fd()), path.Base(name))
}

// stat is zero where there is nothing.
func (h host) stat(name string) (stat unix.Stat_t) {
	if file, err := h.open(name, unix.O_PATH); err == nil {
		_ = unix.Fstat(int(file.Fd()), &stat)
		file.Close()
	}
	return stat
}

func (h host) isFolder(name string) bool { return h.stat(name).Mode&unix.S_IFMT == unix.S_IFDIR }

func (h host) names(folder string) ([]string, error) {
	dir, err := h.open(folder, unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(-1)
}

// chmod sets a folder's permissions, and leaves its set-group-id and sticky bits.
func (h host) chmod(folder string, mode uint32) error {
	dir, err := h.open(folder, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Chmod("/proc/self/fd/"+strconv.Itoa(int(dir.Fd())), h.stat(folder).Mode&0o3000|mode)
}

// maxSyncs is where flushing a whole filesystem becomes the quicker way.
const maxSyncs = 100

// flush returns once files or folders are on disk. folders are those that hold them.
func (h host) flush(names, folders []string) error {
	whole, seen := len(names) > maxSyncs, map[uint64]bool{}
	if whole {
		names = folders
	}
	for _, name := range names {
		device := h.stat(name).Dev
		if whole && seen[device] {
			continue
		}
		file, err := h.open(name, unix.O_RDONLY|unix.O_NONBLOCK)
		if err != nil {
			continue // a symlink, or a folder that has since been removed
		}
		seen[device] = true
		if whole {
			err = unix.Syncfs(int(file.Fd()))
		} else {
			err = unix.Fsync(int(file.Fd()))
		}
		file.Close()
		if err != nil && err != unix.EINVAL {
			return &os.PathError{Op: "flush", Path: name, Err: err}
		}
	}
	return nil
}

func (h host) readlink(name string) (target string, err error) {
	err = h.in(name, func(dir int, base string) error {
		text := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(dir, base, text)
		target = string(text[:max(n, 0)])
		return err
	})
	return target, err
}
