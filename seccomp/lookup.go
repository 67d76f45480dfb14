package seccomp

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
)

// A Lookup is a path that a waiting thread is about to use.
type Lookup struct {
	// Root leads to the thread's root, in which Path is absolute. Path is empty if it could not be read.
	Root, Path string
	// Opens says that the call reads or runs the file, and does not only ask about it.
	Opens bool
	// Writes says that it opens the file to write, and Creates that it makes one if there is none.
	Writes, Creates bool
}

// Lookup describes one of the calls that [Watching] sends to the listener. For any other, ok is false.
func (c *Call) Lookup() (lookup Lookup, ok bool) {
	i := slices.IndexFunc(abi.PathCalls[:], func(call abi.PathCall) bool { return call.Name == c.Name })
	if i < 0 {
		return lookup, false
	}
	how := abi.PathCalls[i]
	dir, args := c.SplitAt(how.At)
	lookup = Lookup{Root: c.Proc + "/root", Path: c.Absolute(dir, c.ReadPath(args[0])), Opens: how.Opens}
	if how.Name == "open" || how.Name == "openat" {
		lookup.Writes, lookup.Creates = args[1]&unix.O_ACCMODE != unix.O_RDONLY, args[1]&unix.O_CREAT != 0
	}
	return lookup, true
}

// SplitAt returns the descriptor that the call's path starts from, and the arguments from
// that path on. at says that the call is one like openat, which takes the descriptor first.
func (c *Call) SplitAt(at bool) (dir int, rest []uint64) {
	if at {
		return int(int32(c.Args[0])), c.Args[1:]
	}
	return unix.AT_FDCWD, c.Args[:]
}

// Absolute puts before a relative name the path, in the thread's root, of its descriptor dir.
func (c *Call) Absolute(dir int, name string) string {
	if name == "" || path.IsAbs(name) {
		return name
	}
	start := c.Proc + "/cwd"
	if dir != unix.AT_FDCWD {
		start = c.Proc + "/fd/" + strconv.Itoa(dir)
	}
	if folder := c.PathOf(start); folder != "" {
		return folder + "/" + name
	}
	return ""
}

// PathOf returns the path, in the thread's root, of what a link in /proc leads to, or nothing if that is outside.
// The kernel gives it from the top of the mount namespace, whatever the thread's chroot(2).
func (c *Call) PathOf(link string) string {
	root, _ := os.Readlink(c.Proc + "/root")
	target, _ := os.Readlink(link)
	if target == root && path.IsAbs(root) {
		return "/"
	} else if inside, found := strings.CutPrefix(target, strings.TrimSuffix(root, "/")); found && path.IsAbs(inside) {
		return inside
	}
	return ""
}
