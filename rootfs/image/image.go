// Package image keeps root filesystems, unpacked and ready to mount.
//
// A store is a private folder:
//
//	names/NAME           a symlink to a tree; a slash in NAME is written %
//	trees/ID/image.json  its Info
//	trees/ID/root/       its files
//
// A tree never changes once it has a name, and gets one by a single rename.
// Whoever makes or uses a tree holds a shared flock on it. A tree with neither
// name nor lock is garbage, which the next change to the store removes.
//
// It is not an API, and may change in any release. Use package nsjail.
package image

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/workspace"
)

const (
	format   = 1
	infoFile = "image.json"
	maxName  = 200
	maxLinks = 40 // as in the kernel
)

// A Store is the path of a folder of images.
type Store string

type Info struct {
	// Format is the version of the store's layout.
	Format  int       `json:"format"`
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	Source  string    `json:"source"`
	// Digest is that of the manifest, if the source had one.
	Digest     string   `json:"digest,omitempty"`
	SizeBytes  int64    `json:"size_bytes"`
	Env        []string `json:"env,omitempty"`
	WorkingDir string   `json:"working_dir,omitempty"`
}

// An Image is a tree in a store.
type Image struct {
	Info
	// Root is the host folder that holds the files.
	Root string `json:"-"`
}

func CheckName(name string) error {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	hasOthers := strings.Trim(name, plain+"._-+:/@") != ""
	if name == "" || len(name) > maxName || !strings.Contains(plain, name[:1]) || hasOthers {
		return fmt.Errorf("%q cannot name an image; use up to %d letters, digits and ._-+:/@, starting with a letter or digit", name, maxName)
	}
	return nil
}

func (s Store) link(name string) string {
	return path.Join(string(s), "names", strings.ReplaceAll(name, "/", "%"))
}

func (s Store) tree(id string) string { return path.Join(string(s), "trees", id) }

// Find returns the image that has a name now.
func (s Store) Find(name string) (*Image, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	target, err := os.Readlink(s.link(name))
	if err != nil {
		return nil, unlessMissing(name, err)
	}
	tree := s.tree(path.Base(target))
	found := &Image{Root: path.Join(tree, "root")}
	text, err := os.ReadFile(path.Join(tree, infoFile))
	if err == nil {
		err = json.Unmarshal(text, &found.Info)
	}
	if found.Format > format {
		return nil, fmt.Errorf("the image %s is in format %d, from a later release; upgrade jail, or import it again", name, found.Format)
	} else if err != nil {
		return nil, fmt.Errorf("the image %s is damaged (%w); import it again", name, err)
	}
	return found, nil
}

func unlessMissing(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no image %s; jailctl image ls lists them, and jailctl image import or pull adds one", name)
	}
	return err
}

// Names lists the images in order.
func (s Store) Names() (names []string, err error) {
	links, err := os.ReadDir(s.link(""))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, link := range links {
		names = append(names, strings.ReplaceAll(link.Name(), "%", "/"))
	}
	return names, err
}

// Lock keeps the image's files in place until release is called, even if it
// loses its name.
func (i *Image) Lock() (release func(), err error) {
	tree := path.Dir(i.Root)
	dir, err := workspace.Lock(tree, unix.LOCK_SH|unix.LOCK_NB)
	if err == nil {
		// A sweep removes this file first, so if it exists the tree is whole.
		if err = unix.Access(path.Join(tree, infoFile), unix.F_OK); err != nil {
			workspace.Unlock(dir)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the image %s was removed or replaced just now (%w); run again", i.Name, err)
	}
	return func() { workspace.Unlock(dir) }, nil
}

// Follow returns name with every symlink resolved as if the image were the root,
// so never outside it. What does not exist is kept as written. covered, if not
// nil, names the paths at which something else shows in place of the image.
func (i *Image) Follow(name string, covered func(string) bool) (string, error) {
	at := "/"
	for rest, links := name, 0; rest != ""; {
		var element string
		element, rest, _ = strings.Cut(rest, "/")
		next := path.Join(at, element)
		if next == "/" || covered != nil && covered(next) {
			at = next
			continue
		}
		target, err := os.Readlink(i.Root + next)
		switch {
		case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR):
			at = next
			continue
		case err != nil:
			return "", err
		case links == maxLinks:
			return "", &fs.PathError{Op: "follow the image's links in", Path: name, Err: unix.ELOOP}
		case path.IsAbs(target):
			at = "/"
		}
		rest, links = target+"/"+rest, links+1
	}
	return at, nil
}

// A Draft is a tree that has no name yet. If its maker dies, a sweep removes it.
type Draft struct {
	Image
	store Store
	lock  *os.File
}

// NewDraft makes a tree with an empty Root. The store's folder must exist.
func (s Store) NewDraft() (*Draft, error) {
	if err := errors.Join(os.MkdirAll(s.tree(""), 0o700), os.MkdirAll(s.link(""), 0o700), s.sweep()); err != nil {
		return nil, err
	}
	// Until the tree has its own lock, this keeps a sweep from it.
	storeLock, err := workspace.Lock(string(s), unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer workspace.Unlock(storeLock)
	tree, err := os.MkdirTemp(s.tree(""), "")
	if err != nil {
		return nil, err
	}
	d := &Draft{Image: Image{Root: path.Join(tree, "root")}, store: s}
	if err := errors.Join(os.Mkdir(d.Root, 0o755), os.Chmod(d.Root, 0o755)); err != nil {
		return nil, err
	}
	if d.lock, err = workspace.Lock(tree, unix.LOCK_SH); err != nil {
		return nil, err
	}
	return d, nil
}

// Commit gives the draft its Name, taking it from any image that had it.
func (d *Draft) Commit() error {
	if err := CheckName(d.Name); err != nil {
		return err
	}
	d.Format, d.Created = format, time.Now().UTC().Truncate(time.Second)
	text, _ := json.Marshal(d.Info) // none of its fields can fail
	tree := path.Dir(d.Root)
	if err := os.WriteFile(path.Join(tree, infoFile), append(text, '\n'), 0o600); err != nil {
		return err
	}
	link := path.Join(tree, "name")
	if err := os.Symlink("../trees/"+path.Base(tree), link); err != nil {
		return err
	}
	// Without this lock a sweep could list the names before the rename, and test the
	// tree's lock after Close.
	storeLock, err := workspace.Lock(string(d.store), unix.LOCK_SH)
	if err != nil {
		return err
	}
	defer workspace.Unlock(storeLock)
	return os.Rename(link, d.store.link(d.Name))
}

// Close removes the draft if it was not committed, and the image that it
// replaced if it was.
func (d *Draft) Close() error {
	workspace.Unlock(d.lock)
	return d.store.sweep()
}

// Remove takes away an image's name. Its files stay while a sandbox uses them.
func (s Store) Remove(name string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	if err := os.Remove(s.link(name)); err != nil {
		return unlessMissing(name, err)
	}
	return s.sweep()
}

// sweep removes the trees that have neither name nor lock.
func (s Store) sweep() error {
	garbage, err := s.lockGarbage()
	for _, tree := range garbage {
		_ = os.Remove(path.Join(tree.Name(), infoFile))       // a draft has none
		err = errors.Join(err, workspace.Remove(tree.Name())) // a build may leave folders that cannot be entered
		workspace.Unlock(tree)
	}
	return err
}

func (s Store) lockGarbage() (garbage []*os.File, err error) {
	storeLock, err := workspace.Lock(string(s), unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer workspace.Unlock(storeLock)
	names, err := s.Names()
	if err != nil {
		return nil, err
	}
	named := map[string]bool{}
	for _, name := range names {
		target, err := os.Readlink(s.link(name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		named[path.Base(target)] = true
	}
	trees, err := os.ReadDir(s.tree(""))
	for _, tree := range trees {
		if named[tree.Name()] || !tree.IsDir() {
			continue
		}
		if locked, err := workspace.Lock(s.tree(tree.Name()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			garbage = append(garbage, locked)
		}
	}
	return garbage, err
}
