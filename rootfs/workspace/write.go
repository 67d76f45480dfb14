package workspace

import (
	"errors"
	"io"
	"os"
	"path"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// WriteFile makes a new file beneath base, and any folders that it needs, owned
// by uid and gid. It follows no symlink. A text that starts with #! is executable.
// The error is EEXIST or ENOTDIR if the name is taken, and ENOSPC if base is full.
func WriteFile(base *os.File, name, text string, uid, gid int) error {
	return asOwner(uid, gid, func() error {
		dir, err := makeFolders(int(base.Fd()), path.Dir(name))
		if err != nil {
			return err
		}
		defer unix.Close(dir)
		mode := uint32(0o644)
		if strings.HasPrefix(text, "#!") {
			mode = 0o755
		}
		fd, err := createFile(dir, path.Base(name), mode)
		if err != nil {
			return err
		}
		return fillFile(fd, dir, path.Base(name), mode, writeText(text))
	})
}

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

// dumpableMu keeps one caller of asOwner from saving the flag while another has it cleared.
var dumpableMu sync.Mutex

// asOwner calls create with the file system identity of the sandbox's user.
// Root has no id in the sandbox's user namespace, so a file system mounted
// there refuses to create root's files, with EOVERFLOW.
func asOwner(uid, gid int, create func() error) error {
	if uid == os.Geteuid() {
		return create()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	dumpableMu.Lock()
	defer dumpableMu.Unlock()
	// A change of fsuid resets the dumpable flag of the whole process; see prctl(2).
	dumpable, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
	oldGID, _ := unix.SetfsgidRetGid(gid)
	oldUID, _ := unix.SetfsuidRetUid(uid)
	defer func() {
		_ = unix.Setfsuid(oldUID)
		_ = unix.Setfsgid(oldGID)
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, uintptr(dumpable), 0, 0, 0)
	}()
	return create()
}

// makeFolders opens a path beneath top, through no symlink, making the folders that are missing.
func makeFolders(top int, folders string) (int, error) {
	dir := top
	for folder := range strings.SplitSeq(folders, "/") {
		_ = unix.Mkdirat(dir, folder, 0o755) // opening it says what is wrong, if anything
		next, err := unix.Openat(dir, folder, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if dir != top {
			unix.Close(dir)
		}
		if err == unix.ENOENT {
			return -1, unix.ENOSPC
		} else if err != nil {
			return -1, err
		}
		dir = next
	}
	return dir, nil
}

func createFile(dir int, name string, mode uint32) (fd int, err error) {
	return unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
}

// fillFile writes and closes fd, which is open on name in dir. If mode is
// executable, the file can be executed as soon as fillFile returns.
func fillFile(fd, dir int, name string, mode uint32, write func(io.Writer) error) error {
	executable := mode&0o111 != 0
	if executable {
		_ = unix.Flock(fd, unix.LOCK_EX)
	}
	file := os.NewFile(uintptr(fd), name)
	if err := errors.Join(write(file), file.Close()); err != nil || !executable {
		return err
	}
	// A fork on another thread may have inherited fd. Until that child closes it,
	// execve fails with ETXTBSY. The flock lasts exactly as long, so wait for it.
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Flock(fd, unix.LOCK_SH)
}

func writeText(text string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	}
}
