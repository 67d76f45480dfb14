// Package store keeps folders by name, each of which appears whole or not at all.
//
// A store is a private folder:
//
//	names/NAME          a symlink to a tree; a slash in NAME is written %
//	trees/ID/KIND.json  the tree's record
//	trees/ID/...        its files
//
// A tree never changes once it has a name, and gets one by a single rename.
// Whoever makes or uses a tree holds a shared flock on it, and whatever is stored
// on top of one holds a hard link to its record. A tree with no name, lock or
// link is garbage, which the next change to the store removes.
//
// It is not an API, and may change in any release. Use package nsjail.
package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/workspace"
)

// A Store is a folder of trees of one Kind, which is a noun such as "image".
type Store struct{ Dir, Kind string }

const maxName = 200

func (s Store) CheckName(name string) error {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	hasOthers := strings.Trim(name, plain+"._-+:/@") != ""
	if name == "" || len(name) > maxName || !strings.Contains(plain, name[:1]) || hasOthers {
		article := "a"
		if strings.ContainsAny(s.Kind[:1], "aeiou") {
			article = "an"
		}
		return fmt.Errorf("%q cannot name %s %s; use up to %d letters, digits and ._-+:/@, starting with a letter or digit", name, article, s.Kind, maxName)
	}
	return nil
}

func (s Store) link(name string) string {
	return path.Join(s.Dir, "names", strings.ReplaceAll(name, "/", "%"))
}

// Tree is the folder of the tree with an ID, and Record is the file that describes the tree in a folder.
func (s Store) Tree(id string) string     { return path.Join(s.Dir, "trees", id) }
func (s Store) Record(tree string) string { return path.Join(tree, s.Kind+".json") }

// Find returns the folder of the tree that has a name now. If there is none, the error is [fs.ErrNotExist].
func (s Store) Find(name string) (tree string, err error) {
	if err := s.CheckName(name); err != nil {
		return "", err
	}
	target, err := os.Readlink(s.link(name))
	return s.Tree(path.Base(target)), err
}

// Names lists the names in order.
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

// Lock keeps a tree's files in place until release is called, even if it loses its name.
func (s Store) Lock(tree, name string) (release func(), err error) {
	dir, err := workspace.Lock(tree, unix.LOCK_SH|unix.LOCK_NB)
	if err == nil {
		// A sweep removes this file first, so if it exists the tree is whole.
		if err = unix.Access(s.Record(tree), unix.F_OK); err != nil {
			workspace.Unlock(dir)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the %s %s was removed or replaced just now (%w); run again", s.Kind, name, err)
	}
	return func() { workspace.Unlock(dir) }, nil
}

// A Draft is a tree that has no name yet. If its maker dies, a sweep removes it.
type Draft struct {
	Tree  string
	store Store
	lock  *os.File
}

// NewDraft makes an empty tree. The store's folder must exist.
func (s Store) NewDraft() (*Draft, error) {
	if err := errors.Join(os.MkdirAll(s.Tree(""), 0o700), os.MkdirAll(s.link(""), 0o700), s.Sweep()); err != nil {
		return nil, err
	}
	// Until the tree has its own lock, this keeps a sweep from it.
	storeLock, err := workspace.Lock(s.Dir, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer workspace.Unlock(storeLock)
	d := &Draft{store: s}
	if d.Tree, err = os.MkdirTemp(s.Tree(""), ""); err != nil {
		return nil, err
	}
	if d.lock, err = workspace.Lock(d.Tree, unix.LOCK_SH); err != nil {
		return nil, err
	}
	return d, nil
}

// WriteRecord comes before [Draft.Commit].
func (d *Draft) WriteRecord(text []byte) error {
	return os.WriteFile(d.store.Record(d.Tree), append(text, '\n'), 0o600)
}

// Sync returns once the draft's files are on disk.
func (d *Draft) Sync() error { return os.NewSyscallError("syncfs", unix.Syncfs(int(d.lock.Fd()))) }

// Commit gives the draft a name, taking it from any tree that had it.
func (d *Draft) Commit(name string) error {
	if err := d.store.CheckName(name); err != nil {
		return err
	}
	link := path.Join(d.Tree, "name")
	if err := os.Symlink("../trees/"+path.Base(d.Tree), link); err != nil {
		return err
	}
	// Without this lock a sweep could list the names before the rename, and test the
	// tree's lock after Close.
	storeLock, err := workspace.Lock(d.store.Dir, unix.LOCK_SH)
	if err != nil {
		return err
	}
	defer workspace.Unlock(storeLock)
	return os.Rename(link, d.store.link(name))
}

// Close removes the draft if it was not committed, and the tree that it replaced if it was.
func (d *Draft) Close() error {
	workspace.Unlock(d.lock)
	return d.store.Sweep()
}

// Remove takes a name away. Its files stay while they are used. If there is no such name, the error is [fs.ErrNotExist].
func (s Store) Remove(name string) error {
	if err := s.CheckName(name); err != nil {
		return err
	}
	if err := os.Remove(s.link(name)); err != nil {
		return err
	}
	return s.Sweep()
}

// Sweep removes the garbage.
func (s Store) Sweep() error {
	garbage, err := s.LockGarbage()
	for _, tree := range garbage {
		_ = os.Remove(s.Record(tree.Name()))                  // a draft has none
		err = errors.Join(err, workspace.Remove(tree.Name())) // a program may leave folders that cannot be entered
		workspace.Unlock(tree)
	}
	return err
}

// LockGarbage returns the trees that nothing needs. Each is the caller's to [workspace.Unlock].
func (s Store) LockGarbage() (garbage []*os.File, err error) {
	if _, err := os.Stat(s.Tree("")); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	storeLock, err := workspace.Lock(s.Dir, unix.LOCK_EX)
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
	trees, err := os.ReadDir(s.Tree(""))
	for _, tree := range trees {
		if named[tree.Name()] || !tree.IsDir() {
			continue
		}
		locked, err := workspace.Lock(s.Tree(tree.Name()), unix.LOCK_EX|unix.LOCK_NB)
		if err != nil {
			continue
		}
		// A link is made only under a shared lock, so none can appear now.
		var record unix.Stat_t
		if unix.Stat(s.Record(locked.Name()), &record) == nil && record.Nlink > 1 {
			workspace.Unlock(locked)
		} else {
			garbage = append(garbage, locked)
		}
	}
	return garbage, err
}
