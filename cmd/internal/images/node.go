package images

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxPathBytes leaves space for the store's own path within the kernel's limit.
	maxPathBytes = 2048
	maxSymlinks  = 40 // as in the kernel
)

var errLongPath = fmt.Errorf("a path in an image may have at most %d bytes", maxPathBytes)

// A node mirrors one entry of a tree. Asking the disk about each part of a path
// would cost the square of its depth, for every entry.
type node struct {
	parent *node
	name   string
	// pathBytes is the length of the path from the top, with its leading slash.
	pathBytes int

	// Only a folder has children and a modTime, only a symlink a target, and only a file an inode.
	children map[string]*node
	modTime  time.Time
	target   string
	inode    *inode

	// layer is the last that added this entry or one within it, and emptied
	// the last that removed all that earlier layers had within it.
	layer, emptied int
}

// An inode is what a file's hard links share.
type inode struct{ size int64 }

// size adds up the files at and within n that are not in counted yet.
func (n *node) size(counted map[*inode]bool) (sum int64) {
	if n.inode != nil && !counted[n.inode] {
		counted[n.inode], sum = true, n.inode.size
	}
	for _, child := range n.children {
		sum += child.size(counted)
	}
	return sum
}

func (n *node) isDir() bool { return n.children != nil }

// path is relative to the top.
func (n *node) path() string {
	var names []string
	for ; n.parent != nil; n = n.parent {
		names = append(names, n.name)
	}
	slices.Reverse(names)
	return cmp.Or(strings.Join(names, "/"), ".")
}

func (n *node) touch(layer int) {
	for ; n != nil && n.layer != layer; n = n.parent {
		n.layer = layer
	}
}

// A route is the result of resolving a path.
type route struct {
	// end is the last entry on the way that exists, and missing the names below it.
	end     *node
	missing []string
	// symlinkLayer is the latest layer that made a symlink on the way.
	symlinkLayer int
}

// follow resolves a name and all its symlinks, with n as the root.
func (n *node) follow(name string) (route, error) {
	r := route{end: n}
	symlinks := 0
	var walk func(name string) error
	walk = func(name string) error {
		for part := range strings.SplitSeq(name, "/") {
			switch child := r.end.children[part]; {
			case part == "", part == ".", part == ".." && r.end == n && len(r.missing) == 0:
			case part == ".." && len(r.missing) > 0:
				r.missing = r.missing[:len(r.missing)-1]
			case part == "..":
				r.end = r.end.parent
			case child == nil || len(r.missing) > 0:
				r.missing = append(r.missing, part)
			case child.target == "":
				r.end = child
			case symlinks == maxSymlinks:
				return unix.ELOOP
			default:
				symlinks++
				r.symlinkLayer = max(r.symlinkLayer, child.layer)
				if child.target[0] == '/' {
					r.end = n
				}
				if err := walk(child.target); err != nil {
					return err
				}
			}
		}
		return nil
	}
	err := walk(name)
	return r, err
}
