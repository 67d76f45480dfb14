// Package image keeps root filesystems, unpacked and ready to mount. Each is a
// tree of a [store.Store], with its [Info] in image.json and its files in root/.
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

	"github.com/jail/jail/rootfs/store"
)

const (
	format   = 1
	maxLinks = 40 // as in the kernel
)

// A Store is the path of a folder of images.
type Store string

// Trees is the store beneath.
func (s Store) Trees() store.Store { return store.Store{Dir: string(s), Kind: "image"} }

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

func CheckName(name string) error { return Store("").Trees().CheckName(name) }

// Find returns the image that has a name now.
func (s Store) Find(name string) (*Image, error) {
	tree, err := s.Trees().Find(name)
	if err != nil {
		return nil, unlessMissing(name, err)
	}
	return s.Read(path.Base(tree), name)
}

// Read returns the image with an ID, which may have lost the name that errors call it by.
func (s Store) Read(id, name string) (*Image, error) {
	tree := s.Trees().Tree(id)
	found := &Image{Root: path.Join(tree, "root")}
	text, err := os.ReadFile(s.Trees().Record(tree))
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
func (s Store) Names() ([]string, error) { return s.Trees().Names() }

// Remove takes away an image's name. Its files stay while a sandbox or a snapshot uses them.
func (s Store) Remove(name string) error { return unlessMissing(name, s.Trees().Remove(name)) }

// ID names the image's tree for good.
func (i *Image) ID() string { return path.Base(path.Dir(i.Root)) }

// Lock keeps the image's files in place until release is called, even if it loses its name.
func (i *Image) Lock() (release func(), err error) {
	return Store("").Trees().Lock(path.Dir(i.Root), i.Name)
}

// Pin keeps them in place for as long as a new file, link, exists. The image must be locked.
func (i *Image) Pin(link string) error {
	return os.Link(Store("").Trees().Record(path.Dir(i.Root)), link)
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

// A Draft is an image that has no name yet. If its maker dies, a sweep removes it.
type Draft struct {
	Image
	tree *store.Draft
}

// NewDraft makes an image with an empty Root. The store's folder must exist.
func (s Store) NewDraft() (*Draft, error) {
	tree, err := s.Trees().NewDraft()
	if err != nil {
		return nil, err
	}
	d := &Draft{Image: Image{Root: path.Join(tree.Tree, "root")}, tree: tree}
	if err := errors.Join(os.Mkdir(d.Root, 0o755), os.Chmod(d.Root, 0o755)); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Commit gives the draft its Name, taking it from any image that had it.
func (d *Draft) Commit() error {
	d.Format, d.Created = format, time.Now().UTC().Truncate(time.Second)
	text, _ := json.Marshal(d.Info) // none of its fields can fail
	if err := d.tree.WriteRecord(text); err != nil {
		return err
	}
	return d.tree.Commit(d.Name)
}

// Close removes the draft if it was not committed, and the image that it replaced if it was.
func (d *Draft) Close() error { return d.tree.Close() }
