package images

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/image"
	"github.com/jail/jail/rootfs/workspace"
)

// A tree is a draft that is being filled.
//
// Names are resolved in memory, as if the draft were the root. The folder that
// comes of that is opened by a call that follows no symlink and cannot leave the
// draft. A file that is there is never written to, only replaced, since other
// images may share it.
type tree struct {
	*image.Draft
	job *Job
	// dir is the draft's Root, and top its node.
	dir *os.File
	top *node
	// current is the folder that was last used, if any, and currentDir is open on it.
	current    *node
	currentDir *os.File

	bytes, entries int64
	// layer numbers the layer that is being added.
	layer int
}

func (j *Job) newTree() (*tree, error) {
	draft, err := j.Store.NewDraft()
	if err != nil {
		return nil, err
	}
	dir, err := os.Open(draft.Root)
	if err != nil {
		return nil, errors.Join(err, draft.Close())
	}
	return &tree{Draft: draft, job: j, dir: dir, top: &node{children: map[string]*node{}}, layer: 1}, nil
}

func (t *tree) close() {
	t.dir.Close()
	t.currentDir.Close()
	if err := t.Close(); err != nil {
		t.job.Progress("some unused files are left in the store: " + err.Error())
	}
}

// in calls use with a descriptor of a folder. That stays open, since the next
// entry is most often in the same folder or one just below.
func (t *tree) in(folder *node, use func(dir int) error) error {
	if folder != t.current {
		dir, err := t.open(folder)
		if err != nil {
			return err
		}
		t.currentDir.Close()
		t.current, t.currentDir = folder, dir
	}
	return use(int(t.currentDir.Fd()))
}

func (t *tree) open(folder *node) (*os.File, error) {
	from, name := t.currentDir, folder.name
	if t.current == nil || folder.parent != t.current {
		from, name = t.dir, folder.path()
	}
	dir, err := unix.Openat2(int(from.Fd()), name, &unix.OpenHow{
		Flags: unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(dir), name), nil
}

// count charges one entry of a size to the limits.
func (t *tree) count(size int64) error {
	t.entries++
	if t.entries > t.job.MaxEntries {
		return fmt.Errorf("the image has more than %d entries; raise --max-entries", t.job.MaxEntries)
	} else if size > t.job.MaxBytes-t.bytes {
		return t.job.tooLarge()
	}
	t.bytes += size
	return t.job.tick(t.entries, t.bytes)
}

// splitName divides an entry's name. The root has an empty base.
func splitName(name string) (dir, base string, err error) {
	if len(name) > unix.PathMax {
		return "", "", errLongPath
	} else if slices.Contains(strings.Split(name, "/"), "..") {
		return "", "", errors.New(`an entry with ".." in its name could lead out of the image`)
	}
	dir, base = path.Split(path.Clean("/" + name))
	return dir, base, nil
}

// makeFolders returns the folder that a route leads to, and makes what it lacks.
func (t *tree) makeFolders(r route) (*node, error) {
	if !r.end.isDir() {
		return nil, fmt.Errorf("%.200s: %w", r.end.path(), unix.ENOTDIR)
	} else if r.end.pathBytes+len(strings.Join(r.missing, "/")) > maxPathBytes {
		return nil, errLongPath
	}
	folder := r.end
	for _, name := range r.missing {
		if err := t.count(0); err != nil {
			return nil, err
		}
		if err := t.create(folder, name, &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}, nil); err != nil {
			return nil, err
		}
		folder = folder.children[name]
	}
	return folder, nil
}

func (t *tree) folder(name string) (*node, error) {
	r, err := t.top.follow(name)
	if err != nil {
		return nil, err
	}
	return t.makeFolders(r)
}

// add makes one entry. Owners, set-id bits, extended attributes, devices and
// pipes are left out, and the owner can always read.
func (t *tree) add(header *tar.Header, content io.Reader) error {
	if err := t.count(max(header.Size, 0)); err != nil || header.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	dir, base, err := splitName(header.Name)
	if err != nil || base == "" {
		return err
	}
	parent, err := t.folder(dir)
	if err != nil {
		return err
	}
	return t.create(parent, base, header, content)
}

// create puts an entry in a folder, in place of what had its name. Two folders merge.
func (t *tree) create(parent *node, name string, header *tar.Header, content io.Reader) (err error) {
	// The names are cloned, or each could keep a PAX header of 1 MiB in memory.
	made := &node{parent: parent, name: strings.Clone(name), pathBytes: parent.pathBytes + len(name) + 1}
	if made.pathBytes-1 > maxPathBytes {
		return errLongPath
	}
	old := parent.children[name]
	var linked *node
	if header.Typeflag == tar.TypeLink {
		if linked, err = t.find(header.Linkname); err != nil {
			return fmt.Errorf("link to %.200s: %w", header.Linkname, err)
		} else if linked == old {
			old.touch(t.layer)
			return nil
		}
	}
	parent.touch(t.layer)
	if old != nil && old.isDir() && header.Typeflag == tar.TypeDir {
		made = old
	} else if old != nil {
		if err := t.remove(old); err != nil {
			return err
		}
	}
	switch header.Typeflag {
	case tar.TypeDir:
		if made != old {
			made.children = map[string]*node{}
			if err := t.in(parent, func(dir int) error { return unix.Mkdirat(dir, name, 0o700) }); err != nil {
				return err
			}
		}
		made.modTime = header.ModTime
		err = t.in(made, func(dir int) error { return unix.Fchmod(dir, uint32(header.Mode&0o1777|0o700)) })
	case tar.TypeSymlink:
		made.target = strings.Clone(header.Linkname)
		err = t.in(parent, func(dir int) error { return unix.Symlinkat(made.target, dir, name) })
	case tar.TypeLink:
		made.target, made.inode = linked.target, linked.inode
		err = t.link(linked, made)
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		made.inode = &inode{header.Size}
		err = t.in(parent, func(dir int) error { return t.write(dir, name, header, content) })
	default:
		return nil
	}
	if err == nil {
		parent.children[made.name] = made
		made.touch(t.layer)
	}
	return err
}

func (t *tree) link(old, made *node) error {
	from, err := t.open(old.parent)
	if err != nil {
		return err
	}
	defer from.Close()
	return t.in(made.parent, func(dir int) error { return unix.Linkat(int(from.Fd()), old.name, dir, made.name, 0) })
}

// find returns the entry that has a name. A last symlink is not followed.
func (t *tree) find(name string) (*node, error) {
	dir, base, err := splitName(name)
	if err != nil {
		return nil, err
	}
	r, err := t.top.follow(dir)
	if err != nil {
		return nil, err
	} else if len(r.missing) > 0 || r.end.children[base] == nil {
		return nil, unix.ENOENT
	}
	return r.end.children[base], nil
}

// A sharedFile is content that is in the store already, and is linked to.
type sharedFile struct {
	io.Reader
	path string
}

func (t *tree) write(dir int, name string, header *tar.Header, content io.Reader) error {
	if shared, ok := content.(sharedFile); ok && unix.Linkat(unix.AT_FDCWD, shared.path, dir, name, 0) == nil {
		return nil
	}
	file, err := workspace.CreateFile(dir, name, 0o600)
	if err != nil {
		return err
	}
	// In pieces, so that a large file can be interrupted.
	for remaining := header.Size; remaining > 0 && err == nil; {
		var n int64
		n, err = io.CopyN(file, content, min(remaining, 16<<20))
		remaining -= n
		err = errors.Join(err, t.job.tick(t.entries, t.bytes-remaining))
	}
	if err := errors.Join(err, file.Chmod(fs.FileMode(header.Mode).Perm()|0o400), file.Close()); err != nil {
		return err
	}
	return setModTime(dir, name, header.ModTime)
}

func setModTime(dir int, name string, when time.Time) error {
	if when.IsZero() {
		return nil
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: when.Unix(), Nsec: int64(when.Nanosecond())}}
	return unix.UtimesNanoAt(dir, name, times, unix.AT_SYMLINK_NOFOLLOW)
}

func (t *tree) remove(n *node) error {
	for _, child := range n.children {
		if err := t.remove(child); err != nil {
			return err
		}
	}
	flags := 0
	if n.isDir() {
		flags = unix.AT_REMOVEDIR
	}
	delete(n.parent.children, n.name)
	return t.in(n.parent, func(dir int) error { return unix.Unlinkat(dir, n.name, flags) })
}

// setFolderTimes comes last, since adding an entry changes its folder's time.
func (t *tree) setFolderTimes(folder *node) {
	if !folder.modTime.IsZero() {
		// Only caches look at it.
		_ = t.in(folder.parent, func(dir int) error { return setModTime(dir, folder.name, folder.modTime) })
	}
	for _, child := range folder.children {
		t.setFolderTimes(child)
	}
}

// commit finishes the tree and gives it its name.
func (t *tree) commit(info image.Info) error {
	if info.WorkingDir != "" {
		info.WorkingDir = path.Clean("/" + info.WorkingDir)
		if _, err := t.folder(info.WorkingDir); err != nil {
			return fmt.Errorf("make the image's WorkingDir: %w", err)
		}
	}
	t.setFolderTimes(t.top)
	t.Info = info
	t.SizeBytes = t.top.size(map[*inode]bool{})
	if err := t.job.Context.Err(); err != nil {
		return err
	}
	return t.Commit()
}
