package images

import (
	"archive/tar"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/image"
)

// walkFolder reads a host tree as a tar would give it. It follows no symlink, and
// stays on one filesystem. visit gets each entry before any within it, and may
// return fs.SkipDir. linked collects the first name of each file that has several.
func walkFolder(hostDir, name string, linked map[uint64]string, visit func(header *tar.Header, hostPath string) error) error {
	var dir unix.Stat_t
	if err := unix.Stat(hostDir, &dir); err != nil {
		return &fs.PathError{Op: "stat", Path: hostDir, Err: err}
	}
	children, err := os.ReadDir(hostDir)
	if err != nil {
		return err
	}
	for _, child := range children {
		info, err := child.Info()
		if err != nil {
			return err
		}
		hostPath, stat := path.Join(hostDir, child.Name()), info.Sys().(*syscall.Stat_t)
		header := &tar.Header{Name: path.Join(name, child.Name()), Mode: int64(stat.Mode & 0o7777), ModTime: info.ModTime()}
		switch kind := info.Mode().Type(); {
		case kind == fs.ModeDir:
			header.Typeflag = tar.TypeDir
		case kind == fs.ModeSymlink:
			header.Typeflag = tar.TypeSymlink
			if header.Linkname, err = os.Readlink(hostPath); err != nil {
				return err
			}
		case kind != 0:
			header.Typeflag = tar.TypeChar // every special file is left out alike
		case linked[stat.Ino] != "" && stat.Nlink > 1:
			header.Typeflag, header.Linkname = tar.TypeLink, linked[stat.Ino]
		default:
			header.Typeflag, header.Size = tar.TypeReg, info.Size()
		}
		if err = visit(header, hostPath); errors.Is(err, fs.SkipDir) {
			continue
		} else if err != nil {
			return fmt.Errorf("%.200s: %w", header.Name, err)
		}
		if header.Typeflag == tar.TypeReg && stat.Nlink > 1 {
			linked[stat.Ino] = header.Name
		}
		if info.IsDir() && stat.Dev == dir.Dev {
			if err := walkFolder(hostPath, header.Name, linked, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

// addFile adds an entry of a host folder. With share, a file is linked to and not copied.
func (t *tree) addFile(header *tar.Header, hostPath string, share bool) error {
	if header.Typeflag != tar.TypeReg {
		return t.add(header, nil)
	}
	file, err := os.OpenFile(hostPath, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if share {
		return t.add(header, sharedFile{file, hostPath})
	}
	return t.add(header, file)
}

func (t *tree) addFolder(dir string) error {
	store, err := os.Stat(string(t.job.Store))
	if err != nil {
		return err
	}
	err = walkFolder(dir, "/", map[uint64]string{}, func(header *tar.Header, hostPath string) error {
		if header.Typeflag == tar.TypeDir {
			if info, err := os.Lstat(hostPath); err == nil && os.SameFile(info, store) {
				return fs.SkipDir // or the image would take in itself
			}
		}
		return t.addFile(header, hostPath, false)
	})
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w; make it readable, or import a tar that its owner made", err)
	}
	return err
}

// Keep stores a build: the tree base with an overlay's upper folder applied,
// less the paths in omit. Nothing may be using upper.
func (j *Job) Keep(info image.Info, base, upper string, omit []string) error {
	t, err := j.newTree()
	if err != nil {
		return err
	}
	defer t.close()
	share := func(header *tar.Header, hostPath string) error { return t.addFile(header, hostPath, true) }
	if err := walkFolder(base, "/", map[uint64]string{}, share); err != nil {
		return err
	}
	t.layer++
	apply := func(header *tar.Header, hostPath string) error {
		if slices.Contains(omit, header.Name) {
			return fs.SkipDir
		}
		if header.Typeflag == tar.TypeDir || header.Typeflag == tar.TypeReg {
			if err := os.Chmod(hostPath, fs.FileMode(header.Mode).Perm()|0o700); err != nil {
				return err
			}
		}
		// An overlayfs whiteout is a device node. Adding one removes the old entry and creates nothing.
		if err := t.addFile(header, hostPath, false); err != nil || !isOpaque(hostPath) {
			return err
		}
		return t.whiteOut(header.Name, true)
	}
	if err := os.Chmod(upper, 0o700); err != nil {
		return err
	}
	if err := walkFolder(upper, "/", map[uint64]string{}, apply); err != nil {
		return err
	}
	return t.commit(info)
}

// isOpaque reports whether the overlay marked a folder as replacing the one below.
func isOpaque(hostPath string) bool {
	var value [1]byte
	n, err := unix.Lgetxattr(hostPath, "user.overlay.opaque", value[:])
	return err == nil && n == 1 && value[0] == 'y'
}
