package review

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/review/gitdir"
	"github.com/jail/jail/rootfs/workspace"
)

// host reaches the host's files by absolute paths that pass through no symlink.
type host struct{}

func (h host) open(name string, flags int) (*os.File, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, name, &unix.OpenHow{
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
	sync := unix.Fsync
	if whole {
		names, sync = folders, unix.Syncfs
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
		err = sync(int(file.Fd()))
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

// maxBuffered is the largest kept file that a view holds in memory.
const maxBuffered = 4 << 20

// A view is the host's files before the changes, or after some of them. It implements [gitdir.Files].
type view struct {
	*plan
	// applies picks the changes that have been applied in this view. If it is nil, none has.
	applies func(*change) bool
}

func (v view) node(c *change) *workspace.Node {
	if v.applies != nil && !c.skipped && v.applies(c) {
		return c.New
	}
	return c.Old
}

type viewedFile struct {
	*io.SectionReader
	io.Closer
}

var errNotRegular = errors.New("it is not a regular file")

func (v view) Open(name string) (gitdir.File, error) {
	if c := v.at[name]; c != nil {
		switch node := v.node(c); {
		case node == nil:
			return nil, fs.ErrNotExist
		case !node.Is(workspace.File):
			return nil, errNotRegular
		case node.At != nil:
			return v.openKept(c, node)
		}
	}
	file, err := v.host.open(name, unix.O_RDONLY|unix.O_NONBLOCK)
	if err == unix.ENOTDIR {
		return nil, fs.ErrNotExist
	} else if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, errNotRegular
	}
	return viewedFile{io.NewSectionReader(file, 0, info.Size()), file}, nil
}

// openKept makes a copy, since kept content is checked against its hash only as it is read from end to end.
func (v view) openKept(c *change, node *workspace.Node) (gitdir.File, error) {
	if node.Size <= maxBuffered {
		var content bytes.Buffer
		err := v.copyNode(&content, c, node)
		return viewedFile{io.NewSectionReader(bytes.NewReader(content.Bytes()), 0, node.Size), io.NopCloser(nil)}, err
	}
	file, err := unnamedFile()
	if err != nil {
		return nil, err
	}
	if err := v.copyNode(file, c, node); err != nil {
		file.Close()
		return nil, err
	}
	return viewedFile{io.NewSectionReader(file, 0, node.Size), file}, nil
}

// unnamedFile makes a temporary file that is gone once it is closed.
func unnamedFile() (*os.File, error) {
	file, err := os.CreateTemp("", "jail-review-")
	if err == nil {
		_ = os.Remove(file.Name()) // at worst it stays in $TMPDIR
	}
	return file, err
}

func (v view) List(folder string) ([]string, error) {
	c := v.at[folder]
	if c != nil && !v.node(c).Is(workspace.Folder) {
		return nil, nil
	}
	isFolder := map[string]bool{}
	if c == nil || c.Old.Is(workspace.Folder) {
		names, err := v.host.names(folder)
		if err != nil && err != unix.ENOENT && err != unix.ENOTDIR {
			return nil, err
		} else if err != nil && c == nil { // an interrupted apply may have removed a folder that the changes still list
			return nil, nil
		}
		for _, name := range names {
			if !strings.HasPrefix(name, temporaryPrefix) {
				isFolder[name] = v.host.isFolder(folder + "/" + name)
			}
		}
	}
	for _, inner := range v.within[folder] {
		if node := v.node(inner); node == nil {
			delete(isFolder, path.Base(inner.path))
		} else {
			isFolder[path.Base(inner.path)] = node.Is(workspace.Folder)
		}
	}
	names := slices.Sorted(maps.Keys(isFolder))
	for i, name := range names {
		if isFolder[name] {
			names[i] += "/"
		}
	}
	return names, nil
}
