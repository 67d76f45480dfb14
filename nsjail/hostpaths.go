package nsjail

import (
	"io"
	"os"
	"path"
	"strings"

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

// maxLinks is how many links the kernel follows in one path.
const maxLinks = 40

// linksTo lists the links that lead from an absolute path to its file, each at
// its resolved place.
func linksTo(name string) (links []rootfs.Entry) {
	current, rest := "/", strings.Split(name, "/")
	for len(rest) > 0 && len(links) < maxLinks {
		next := path.Join(current, rest[0])
		rest = rest[1:]
		text, err := os.Readlink(next)
		if err != nil {
			current = next
			continue
		}
		links = append(links, rootfs.Entry{Kind: rootfs.Link, Path: next, Text: text})
		if rest = append(strings.Split(text, "/"), rest...); path.IsAbs(text) {
			current = "/"
		}
	}
	return links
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
