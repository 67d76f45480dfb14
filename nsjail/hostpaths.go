package nsjail

import (
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
)

// resolveLoosely follows the links in as much of an absolute path as exists.
func resolveLoosely(name string) string {
	if source, err := rootfs.Resolve(name); err == nil {
		return source.Path
	} else if name = path.Clean(name); name == "/" {
		return name
	}
	return path.Join(resolveLoosely(path.Dir(name)), path.Base(name))
}

// maxSmallFile bounds the files that a share's owner can make start-up read.
const maxSmallFile = 1 << 20

// openRegular opens a regular file, or returns nil. It opens no pipe or device
// that was left in a file's place.
func openRegular(name string) *os.File {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, _ := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	return file
}

// readSmall returns the start of a regular file, or nothing.
func readSmall(name string) string {
	file := openRegular(name)
	if file == nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxSmallFile))
	return string(text)
}
