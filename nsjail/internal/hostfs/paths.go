// Package hostfs looks at host files that the program of an earlier run may have written.
package hostfs

import (
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
)

// ResolveExisting follows the symlinks in as much of an absolute path as exists.
func ResolveExisting(name string) string {
	if source, err := rootfs.Resolve(name); err == nil {
		return source.Path
	}
	name = path.Clean(name)
	if name == "/" || name == "." {
		return name
	}
	return path.Join(ResolveExisting(path.Dir(name)), path.Base(name))
}

// ResolveCreated returns the file that opening an absolute path would reach or
// create. open(2) follows a dangling symlink, and creates its target.
func ResolveCreated(name string) string {
	if source, err := rootfs.Resolve(name); err == nil {
		return source.Path
	}
	_, _, end := rootfs.Follow(name, nil)
	return end
}

// Abs makes a name absolute. Unlike filepath.Abs it takes a leading .. as
// the kernel does, even if the working folder was reached through a symlink.
func Abs(name string) (string, error) {
	if !strings.HasPrefix(path.Clean(name), "..") {
		return filepath.Abs(name)
	}
	cwd, err := unix.Getwd()
	return path.Join(cwd, name), err
}

// From returns the clean path that a name stands for in dir. It follows no symlink.
func From(dir, name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(dir, name)
}

// Overlaps reports whether one of two clean paths is the other, or lies beneath it.
func Overlaps(a, b string) bool { return rootfs.Within(a, b) || rootfs.Within(b, a) }

func Exists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}

// A Set holds clean absolute paths. The zero value is empty.
type Set map[string]bool

func (s *Set) Add(names ...string) {
	if *s == nil {
		*s = Set{}
	}
	for _, name := range names {
		(*s)[name] = true
	}
}

// Covers reports whether the set has a path, or a folder above it.
func (s Set) Covers(name string) bool {
	for ; len(s) > 0 && name != ""; name = name[:max(strings.LastIndex(name, "/"), 0)] {
		if s[name] {
			return true
		}
	}
	return false
}
