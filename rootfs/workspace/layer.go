package workspace

import (
	"os"

	"golang.org/x/sys/unix"
)

// Usage is the space that a folder of upper layers takes, with a block for
// each name. It stops counting once that is past limit.
func Usage(dir *os.File, limit int64) (used int64) {
	var count func(dir int, name string, depth int)
	count = func(dir int, name string, depth int) {
		var stat unix.Stat_t
		if unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
			return
		}
		if used += max(stat.Blocks*512/max(int64(stat.Nlink), 1), 4096); stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			return
		}
		e, err := left(dir, name)
		if err != nil {
			return
		}
		defer e.close()
		if depth > 4*maxDepth {
			used = limit + 1 // anything could be hidden down there
		}
		names, _ := e.names()
		for _, name := range names {
			if used <= limit {
				count(e.fd, name, depth+1)
			}
		}
	}
	count(int(dir.Fd()), ".", 0)
	return used
}

// Remove deletes a folder that a program has written to, whatever its modes.
func Remove(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	var unlock func(dir int, name string)
	unlock = func(dir int, name string) {
		e, err := hold(unix.Openat(dir, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0))
		if err != nil {
			return
		}
		defer e.close()
		_ = unix.Chmod(e.name(), 0o700)
		names, _ := e.names()
		for _, name := range names {
			unlock(e.fd, name)
		}
	}
	unlock(unix.AT_FDCWD, path)
	return os.RemoveAll(path)
}
