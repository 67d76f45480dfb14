package caches

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
)

// opaqueAttribute marks a folder that hides the folders of its name in the layers beneath; see the kernel's overlayfs.rst.
const opaqueAttribute = "user.overlay.opaque"

// maxPath bounds a path within a cache, so that it fits in PATH_MAX wherever the store is.
const maxPath = 2048

func isOpaque(dir string) bool {
	value := make([]byte, 1)
	_, err := unix.Lgetxattr(dir, opaqueAttribute, value)
	return err == nil && value[0] == 'y'
}

// seal makes an upper layer fit to be stored. Each folder becomes readable by its owner, for a later merge.
//
// The kernel makes every new folder opaque. Where there was nothing to hide that is undone, or the
// folder would hide what an overlapping run put there, and what the caller's own cache gains later.
func seal(upper string, lowers []string) error {
	return filepath.WalkDir(upper, func(name string, entry fs.DirEntry, err error) error {
		relative := name[len(upper):]
		if len(relative) > maxPath {
			return fmt.Errorf("a path in it is longer than %d bytes", maxPath)
		} else if err != nil || !entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if err := os.Chmod(name, 0o700); err != nil { // a user attribute takes the rights that content does
			return err
		}
		if isOpaque(name) && !slices.ContainsFunc(lowers, func(lower string) bool { return rootfs.Has(lower, relative) && isFolder(lower+relative) }) {
			err = unix.Lremovexattr(name, opaqueAttribute)
		}
		return errors.Join(err, os.Chmod(name, info.Mode().Perm()|0o500))
	})
}

// measureLayer counts a file once, however many names it has here or in the layers that this one replaces.
func measureLayer(dir string) (layer, error) {
	l, seen := layer{ID: path.Base(dir)}, map[uint64]bool{}
	err := filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		l.Names++
		if stat := info.Sys().(*syscall.Stat_t); !seen[stat.Ino] {
			seen[stat.Ino] = true
			l.Bytes += stat.Blocks * 512
		}
		return nil
	})
	return l, err
}

// merge fills a folder with what an overlay of dirs, topmost first, would show. Files are hard-linked,
// since runs may still be reading the old layers. So are whiteouts, which hide names further down.
func merge(into string, dirs []string) error {
	done := map[string]bool{}
	for i, dir := range dirs {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			switch name := entry.Name(); {
			case done[name]:
			case entry.IsDir():
				err = mergeFolder(path.Join(into, name), dirs[i:], name)
			default:
				err = os.Link(path.Join(dir, name), path.Join(into, name))
			}
			if err != nil {
				return err
			}
			done[entry.Name()] = true
		}
	}
	return nil
}

// mergeFolder merges the folders of one name, which the first of parents has.
func mergeFolder(into string, parents []string, name string) error {
	var dirs []string
	var top fs.FileInfo
	opaque := false
	for _, parent := range parents {
		dir := path.Join(parent, name)
		info, err := os.Lstat(dir)
		if errors.Is(err, os.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if top == nil {
			top = info
		}
		if info.IsDir() {
			dirs = append(dirs, dir)
		}
		if opaque = !info.IsDir() || isOpaque(dir); opaque {
			break
		}
	}
	if err := os.Mkdir(into, 0o700); err != nil {
		return err
	}
	err := merge(into, dirs)
	if err == nil && opaque {
		err = unix.Lsetxattr(into, opaqueAttribute, []byte("y"), 0)
	}
	if err != nil {
		return err
	}
	owner := top.Sys().(*syscall.Stat_t)
	return errors.Join(os.Lchown(into, int(owner.Uid), int(owner.Gid)), os.Chmod(into, top.Mode().Perm()), os.Chtimes(into, time.Time{}, top.ModTime()))
}
