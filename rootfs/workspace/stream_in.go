package workspace

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Destination says where a copy goes, as cp(1) does: to dst itself or, if that is a folder
// or ends in a slash, to name in it. An empty name stands for what a folder holds.
func Destination(dst, name string) string {
	if info, err := os.Stat(dst); name != "" && (strings.HasSuffix(dst, "/") || err == nil && info.IsDir()) {
		return join(dst, name)
	}
	return dst
}

// Receive stores a stream from [Tree.Send] at a path, and makes the folders above it. It runs
// in the sandbox, so it has no guard of its own: it can write only what any program there can.
func Receive(r io.Reader, path string) error {
	stream := newStreamReader(r)
	top, err := stream.next(true)
	if err != nil {
		return err
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	if err := os.MkdirAll(filepath.Dir(strings.TrimSuffix(path, "/")), 0o755); err != nil {
		return err
	}
	return stream.store(top, path)
}

func (r streamReader) store(h header, path string) error {
	if h.Type == Folder {
		return r.storeFolder(h, path)
	}
	// A file replaces any earlier one whole, or not at all.
	draft := fmt.Sprintf("%s/.jail-cp-%08x", filepath.Dir(path), rand.Uint32())
	var err error
	if h.Type == Link {
		err = os.Symlink(string(h.Target), draft)
	} else {
		err = r.storeFile(h, draft)
	}
	if err == nil {
		err = unix.Rename(draft, path)
	}
	if err == nil {
		return nil
	}
	_ = unix.Unlink(draft)
	switch cause(err) {
	case unix.ENOSPC:
		return fmt.Errorf("%s does not fit in the scratch space; remove some files, or start a session with more --disk", path)
	case unix.EBUSY:
		return fmt.Errorf("%s is hidden, protected or itself a share, so it cannot be replaced", path)
	}
	return PathError("write", path, err)
}

// storeFile names the file only once it is whole, so that a copy which is killed at the disk
// limit frees its space. Overlayfs has no O_TMPFILE before Linux 6.10, and NFS has none.
func (r streamReader) storeFile(h header, path string) error {
	file, err := os.OpenFile(filepath.Dir(path), unix.O_TMPFILE|os.O_WRONLY, 0o600)
	unnamed := err == nil
	if !unnamed {
		if file, err = CreateFile(unix.AT_FDCWD, path, 0o600); err != nil {
			return err
		}
	}
	if err = copyExactly(file, r, h.Size); err == nil && unnamed {
		err = unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", file.Fd()), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return h.applyTo(path)
}

// storeFolder leaves the mode and time of a folder that was there.
func (r streamReader) storeFolder(h header, path string) error {
	info, err := os.Stat(path)
	existed := err == nil && info.IsDir()
	if !existed {
		if err := os.Mkdir(path, 0o755); err != nil {
			return err
		}
	}
	for {
		child, err := r.next(false)
		switch {
		case err != nil:
			return err
		case child.End && existed:
			return nil
		case child.End:
			return h.applyTo(path)
		}
		if err := r.store(child, join(path, string(child.Name))); err != nil {
			return err
		}
	}
}

func (h header) applyTo(path string) error {
	if err := os.Chmod(path, os.FileMode(h.Mode&0o777)); err != nil || h.ModifiedNS == 0 {
		return err
	}
	return os.Chtimes(path, time.Time{}, time.Unix(0, h.ModifiedNS))
}
