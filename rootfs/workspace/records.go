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
