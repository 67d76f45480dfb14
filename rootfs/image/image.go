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

// Info is what is recorded about an image.
type Info struct {
	// Format is the version of the store's layout.
	Format  int       `json:"format"`
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	// Source says where the image came from.
	Source string `json:"source"`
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

// CheckName says why name cannot be an image's, if it cannot.
func CheckName(name string) error {
	valid := name != "" && len(name) <= maxName
	for i, c := range name {
		plain := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		valid = valid && (plain || i > 0 && strings.ContainsRune("._-+:/@", c))
	}
	if !valid {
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
