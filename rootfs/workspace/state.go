package workspace

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// ReplaceFile writes one of jail's own records as temporary and then renames it, so
// that no reader sees half of it. With flush, the content is on disk before the rename.
func ReplaceFile(name, temporary string, flush bool, write func(io.Writer) error) error {
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	if err = write(file); err == nil && flush {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		os.Remove(temporary)
		return err
	}
	return os.Rename(temporary, name)
}

// Lock opens one of jail's own folders and takes a flock(2) on it, until [Unlock].
func Lock(name string, how int) (*os.File, error) {
	dir, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; err == unix.EINTR; {
		err = unix.Flock(int(dir.Fd()), how)
	}
	if err != nil {
		dir.Close()
		return nil, &os.PathError{Op: "lock", Path: name, Err: err}
	}
	return dir, nil
}

// Unlock also closes the folder. Closing alone would leave the lock with any
// child that is yet to execute, since it shares the open file.
func Unlock(dir *os.File) {
	_ = unix.Flock(int(dir.Fd()), unix.LOCK_UN)
	dir.Close()
}

type Usage struct {
	// Bytes leaves out each folder's first block, as a tmpfs would: Names bounds those.
	Bytes, Names int64
	// Partial says that some of it could not be read.
	Partial bool
}

// Measure finds a folder's usage. It stops counting once that is past limit.
func Measure(dir *os.File, limit Usage) (used Usage) {
	var count func(dir int, name string, depth int)
	count = func(dir int, name string, depth int) {
		var stat unix.Stat_t
		if unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
			return
		}
		used.Names++
		if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			used.Bytes += stat.Blocks * 512 / max(int64(stat.Nlink), 1)
			return
		}
		used.Bytes += max(stat.Blocks*512-4096, 0)
		e, err := openUntrusted(dir, name)
		if err != nil {
			return
		}
		defer e.close()
		names, err := e.names()
		if err != nil || depth > 4*maxDepth {
			used.Partial = true
			return
		}
		for _, name := range names {
			if used.Bytes <= limit.Bytes && used.Names <= limit.Names {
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
		e, err := newEntry(unix.Openat(dir, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0))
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
