package image

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/workspace"
)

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
	text, err := json.Marshal(d.Info)
	if err != nil {
		return err
	}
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
