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

	"github.com/jail/jail/rootfs/image"
)

// maxPathBytes leaves room for the store's own path within the kernel's limit.
const maxPathBytes = 2048

// How a layer's tar says that something in the layers below is gone.
const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// A tree is a draft that is being filled.
//
// Paths are resolved as if the draft were the root, and then used through an
// os.Root, which refuses to leave it. A file that is there is never written
// to, only replaced, since other images may share it.
type tree struct {
	*image.Draft
	job  *Job
	root *os.Root

	bytes, entries int64
	// fresh is what the present layer added, which its whiteouts spare.
	fresh map[string]bool
	// folders maps names as entries give them to the real folders that they lead to.
	folders map[string]string
	times   map[string]time.Time
}

func (j *Job) newTree() (*tree, error) {
	draft, err := j.Store.NewDraft()
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(draft.Root)
	if err != nil {
		return nil, errors.Join(err, draft.Close())
	}
	return &tree{Draft: draft, job: j, root: root, fresh: map[string]bool{}, folders: map[string]string{}, times: map[string]time.Time{}}, nil
}

func (t *tree) close() {
	t.root.Close()
	if err := t.Close(); err != nil {
		t.job.Progress("some unused files are left in the store: " + err.Error())
	}
}

// addTar adds a tar's entries. Only in a layer do names mark whiteouts.
func (t *tree) addTar(stream io.Reader, layer bool) error {
	clear(t.fresh)
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return fmt.Errorf("read the tar: %w", err)
		}
		switch dir, base := path.Split(header.Name); {
		case layer && base == opaqueMarker:
			err = t.whiteOut(dir, true)
		case layer && strings.HasPrefix(base, whiteoutPrefix):
			err = t.whiteOut(dir+base[len(whiteoutPrefix):], false)
		default:
			err = t.add(header, archive)
		}
		if err != nil {
			return fmt.Errorf("%.200s: %w", header.Name, err)
		}
	}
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

// locate returns where an entry goes, relative to the root, with its folders made.
func (t *tree) locate(name string) (string, error) {
	if slices.Contains(strings.Split(name, "/"), "..") {
		return "", errors.New(`an entry with ".." in its name could lead out of the image`)
	}
	name = path.Clean("/" + name)
	dir, err := t.folder(path.Dir(name))
	if place := path.Join(dir, strings.TrimPrefix(path.Base(name), "/")); err != nil || len(place) <= maxPathBytes {
		return place, err
	}
	return "", errLongPath
}

var errLongPath = fmt.Errorf("a path in an image may have at most %d bytes", maxPathBytes)

func (t *tree) folder(name string) (string, error) {
	if dir, known := t.folders[name]; known {
		return dir, nil
	} else if len(name) > maxPathBytes {
		return "", errLongPath
	}
	resolved, err := t.Follow(name, nil)
	if err != nil {
		return "", err
	}
	dir := path.Clean("." + resolved)
	if _, err := t.root.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		if err := t.add(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755}, nil); err != nil {
			return "", err
		}
	}
	t.folders[name] = dir
	return dir, nil
}

// add makes one entry. Owners, set-id bits, extended attributes, devices and
// pipes are left out, and the owner can always read.
func (t *tree) add(header *tar.Header, content io.Reader) error {
	if err := t.count(max(header.Size, 0)); err != nil {
		return err
	}
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	name, err := t.locate(header.Name)
	if err != nil || name == "." {
		return err
	}
	for dir := name; dir != "." && !t.fresh[dir]; dir = path.Dir(dir) {
		t.fresh[dir] = true
	}
	old, err := t.root.Lstat(name)
	merges := err == nil && old.IsDir() && header.Typeflag == tar.TypeDir
	var linked string
	if header.Typeflag == tar.TypeLink {
		if linked, err = t.locate(header.Linkname); err != nil || linked == name {
			return err
		}
	}
	if old != nil && !merges {
		if err := t.remove(name, old); err != nil {
			return err
		}
	}
	switch header.Typeflag {
	case tar.TypeDir:
		if !merges {
			if err := t.root.Mkdir(name, 0o700); err != nil {
				return err
			}
		}
		t.times[name] = header.ModTime
		return t.root.Chmod(name, header.FileInfo().Mode()&(fs.ModePerm|fs.ModeSticky)|0o700)
	case tar.TypeSymlink:
		clear(t.folders) // a link that dangled may now lead elsewhere
		return t.root.Symlink(header.Linkname, name)
	case tar.TypeLink:
		clear(t.folders) // this may be a link too
		return t.root.Link(linked, name)
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		return t.write(name, header, content)
	}
	return nil
}

// A sharedFile is content that is in the store already, and is linked to.
type sharedFile struct {
	io.Reader
	path string
}

func (t *tree) write(name string, header *tar.Header, content io.Reader) error {
	if shared, ok := content.(sharedFile); ok && os.Link(shared.path, path.Join(t.Root, name)) == nil {
		return nil
	}
	file, err := t.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// In pieces, so that a large file can be interrupted.
	for left := header.Size; left > 0 && err == nil; {
		var n int64
		n, err = io.CopyN(file, content, min(left, 16<<20))
		left -= n
		err = errors.Join(err, t.job.tick(t.entries, t.bytes-left))
	}
	if err := errors.Join(err, file.Chmod(fs.FileMode(header.Mode).Perm()|0o400), file.Close()); err != nil {
		return err
	}
	return t.root.Chtimes(name, time.Time{}, header.ModTime)
}

func (t *tree) remove(name string, old fs.FileInfo) error {
	if !old.Mode().IsRegular() {
		clear(t.folders)
	}
	return t.root.RemoveAll(name)
}

// whiteOut removes what earlier layers have at name, or only within it.
func (t *tree) whiteOut(name string, within bool) (err error) {
	if err := t.count(0); err != nil {
		return err
	}
	if _, base := path.Split(name); within {
		name = path.Join("/", name, opaqueMarker)
	} else if base == "" || base == "." {
		return errors.New("this whiteout names nothing")
	}
	if name, err = t.locate(name); err != nil {
		return err
	}
	if within {
		name = path.Dir(name)
		t.fresh[name] = true
	}
	return t.removeOlder(name)
}

func (t *tree) removeOlder(name string) error {
	old, err := t.root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !t.fresh[name]:
		return t.remove(name, old)
	case !old.IsDir():
		return nil
	}
	children, err := os.ReadDir(path.Join(t.Root, name))
	for _, child := range children {
		err = errors.Join(err, t.removeOlder(path.Join(name, child.Name())))
	}
	return err
}

// commit finishes the tree and gives it its name.
func (t *tree) commit(info image.Info) error {
	if info.WorkingDir != "" {
		info.WorkingDir = path.Clean("/" + info.WorkingDir)
		if _, err := t.folder(info.WorkingDir); err != nil {
			return fmt.Errorf("make the image's WorkingDir: %w", err)
		}
	}
	for name, when := range t.times {
		if old, err := t.root.Lstat(name); err == nil && old.IsDir() {
			_ = t.root.Chtimes(name, time.Time{}, when) // only caches look at it
		}
	}
	t.Info = info
	measure := folder{visit: func(header *tar.Header, _ string) error {
		t.SizeBytes += header.Size
		return t.job.Context.Err()
	}}
	if err := measure.walk(t.Root, "/"); err != nil {
		return err
	}
	return t.Commit()
}
