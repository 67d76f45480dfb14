package caches

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/workspace"
)

// maxLayers bounds a stack, since each layer takes a mount, and slows the lookup of every name beneath it.
const maxLayers = 4

// Limit bounds one stored cache.
var Limit = workspace.Usage{Bytes: 8 << 30, Names: 1_000_000}

// A Cache is one run's hold on a cache, and on the layers that it had when the run began.
type Cache struct {
	dir    string
	opened manifest
	// locks are shared ones: on the cache, against its removal, and on each layer.
	locks []*os.File
}

// Open finds or makes a project's cache. The name must be fit for a folder.
func Open(project, name string) (*Cache, error) {
	store, err := state.Caches.Make()
	if err == nil {
		store, err = filepath.EvalSymlinks(store)
	}
	if err != nil {
		return nil, err
	}
	c := &Cache{dir: path.Join(store, projectKey(project), name)}
	// Remove may take the folder away until it is locked.
	for range 10 {
		if err = c.open(project); err == nil {
			return c, nil
		}
		c.Close()
		if !errors.Is(err, os.ErrNotExist) {
			break
		}
	}
	return nil, err
}

func (c *Cache) open(project string) error {
	if err := os.MkdirAll(c.layerPath(""), 0o700); err != nil {
		return err
	}
	if err := c.hold(c.dir); err != nil {
		return err
	}
	if held, err := c.locks[0].Stat(); err != nil {
		return err
	} else if now, err := os.Stat(c.dir); err != nil || !os.SameFile(held, now) {
		return os.ErrNotExist
	}
	return c.update(func(m *manifest) error {
		m.Project = workspace.Text(project)
		c.opened = *m
		for _, l := range m.Layers {
			if err := c.hold(c.layerPath(l.ID)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *Cache) hold(dir string) error {
	lock, err := workspace.Lock(dir, unix.LOCK_SH)
	if err == nil {
		c.locks = append(c.locks, lock)
	}
	return err
}

func (c *Cache) release(locks int) {
	for _, lock := range c.locks[locks:] {
		workspace.Unlock(lock)
	}
	c.locks = c.locks[:locks]
}

func (c *Cache) Close() { c.release(0) }

func (c *Cache) layerPath(id string) string { return path.Join(c.dir, layersName, id) }

// update edits the manifest under a lock, and then removes the layers that it does not list and no run holds.
func (c *Cache) update(edit func(*manifest) error) error {
	lock, err := workspace.Lock(c.layerPath(""), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer workspace.Unlock(lock)
	m, err := readManifest(c.dir)
	if err != nil {
		return err
	}
	listed := m.Layers
	if err = edit(&m); err == nil {
		err = m.write(c.dir)
	}
	if err == nil {
		listed = m.Layers
	}
	eachUnlocked(c.layerPath(""), func(name string) {
		if !slices.ContainsFunc(listed, func(l layer) bool { return l.ID == path.Base(name) }) {
			_ = workspace.Remove(name) // the next run clears what this one cannot
		}
	})
	return err
}

// Layers lists the folders that hold a part of the cache, topmost first.
func (c *Cache) Layers(part string) (dirs []string) {
	for _, l := range c.opened.Layers {
		if dir := path.Join(c.layerPath(l.ID), part); isFolder(dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// A Change is the upper layer that a run wrote over a part's Layers. Base is the folder that lay beneath those, if any.
type Change struct{ Part, Upper, Base string }

// Publish moves a run's changes to the top of the stack, all or none. Nothing may be writing to them.
// It reports whether that took the cache past [Limit], and so emptied it.
func (c *Cache) Publish(changes []Change) (emptied bool, err error) {
	changes = slices.DeleteFunc(slices.Clone(changes), func(change Change) bool {
		names, err := os.ReadDir(change.Upper)
		return err == nil && len(names) == 0
	})
	if len(changes) == 0 {
		return false, nil
	}
	for _, change := range changes {
		lowers := c.Layers(change.Part)
		if change.Base != "" {
			lowers = append(lowers, change.Base)
		}
		if err := seal(change.Upper, lowers); err != nil {
			return false, err
		}
	}
	c.release(1) // so that the layers which are merged can go
	err = c.update(func(m *manifest) (err error) {
		if m.Generation != c.opened.Generation {
			return errors.New("the cache passed its limit meanwhile, and was emptied")
		}
		top, err := c.newLayer(func(dir string) (err error) {
			for _, change := range changes {
				err = errors.Join(err, os.Chmod(change.Upper, 0o755), os.Rename(change.Upper, path.Join(dir, change.Part)))
			}
			return err
		})
		if err != nil {
			return err
		}
		if m.Layers, err = c.compact(append([]layer{top}, m.Layers...)); exceedsLimit(m.Layers) {
			m.Layers, m.Generation, emptied = nil, m.Generation+1, true
		}
		return err
	})
	return emptied, err
}

func (c *Cache) newLayer(fill func(dir string) error) (layer, error) {
	id := fmt.Sprintf("%016x", rand.Uint64())
	if err := os.Mkdir(c.layerPath(id), 0o700); err != nil {
		return layer{}, err
	}
	if err := fill(c.layerPath(id)); err != nil {
		return layer{}, err
	}
	return measureLayer(c.layerPath(id))
}

func exceedsLimit(layers []layer) bool {
	var total workspace.Usage
	for _, l := range layers {
		total.Bytes, total.Names = total.Bytes+l.Bytes, total.Names+l.Names
	}
	return total.Bytes > Limit.Bytes || total.Names > Limit.Names
}

// compact merges the top layers of a stack that is too deep, and all of one that is too large.
func (c *Cache) compact(layers []layer) ([]layer, error) {
	count := len(layers)
	if !exceedsLimit(layers) {
		if count <= maxLayers {
			return layers, nil
		}
		// A merge costs a link for each name, so a large layer waits until those above it are about as large.
		names := layers[0].Names + layers[1].Names
		for count = 2; count < len(layers) && layers[count].Names <= 2*names; count++ {
			names += layers[count].Names
		}
	}
	var dirs []string
	for _, l := range layers[:count] {
		dirs = append(dirs, c.layerPath(l.ID))
	}
	merged, err := c.newLayer(func(dir string) error { return merge(dir, dirs) })
	return append([]layer{merged}, layers[count:]...), err
}
