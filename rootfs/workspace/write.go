package workspace

import (
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// WriteFile makes a new file beneath base, and any folders that it needs, owned
// by uid and gid. It follows no symlink. A text that starts with #! is executable.
// The error is EEXIST or ENOTDIR if the name is taken, and ENOSPC if base is full.
func WriteFile(base *os.File, name, text string, uid, gid int) error {
	mode := uint32(0o644)
	if strings.HasPrefix(text, "#!") {
		mode = 0o755
	}
	o := owner{uid, gid}
	return o.inFolder(int(base.Fd()), name, func(dir int, name string) error { return o.writeFile(dir, name, mode, writeText(text)) })
}

// An owner is the sandbox's user, to whom new files in the scratch space belong.
type owner struct{ uid, gid int }

// dumpableMu keeps one caller of do from saving the flag while another has it cleared.
var dumpableMu sync.Mutex

// do calls create with the owner's file system identity.
// Root has no id in the sandbox's user namespace, so a file system mounted
// there refuses to create root's files, with EOVERFLOW.
func (o owner) do(create func() error) error {
	if o.uid == os.Geteuid() {
		return create()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	dumpableMu.Lock()
	defer dumpableMu.Unlock()
	// A change of fsuid resets the dumpable flag of the whole process; see prctl(2).
	dumpable, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
	oldGID, _ := unix.SetfsgidRetGid(o.gid)
	oldUID, _ := unix.SetfsuidRetUid(o.uid)
	defer func() {
		_ = unix.Setfsuid(oldUID)
		_ = unix.Setfsgid(oldGID)
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, uintptr(dumpable), 0, 0, 0)
	}()
	return create()
}

// folder opens a folder, making it unless a mount point or another input needed it first.
func (o owner) folder(dir int, name string) (*entry, error) {
	err := o.do(func() error { return unix.Mkdirat(dir, name, 0o755) })
	if err != nil && err != unix.EEXIST {
		return nil, err
	}
	return beneath(dir, name)
}

// inFolder makes the folders on the way to path, and calls use with the last one and the name in it.
func (o owner) inFolder(dir int, path string, use func(dir int, name string) error) error {
	name, rest, more := strings.Cut(path, "/")
	if !more {
		return use(dir, name)
	}
	next, err := o.folder(dir, name)
	if err != nil {
		return err
	}
	defer next.close()
	return o.inFolder(next.fd, rest, use)
}

func (o owner) writeFile(dir int, name string, mode uint32, write func(io.Writer) error) error {
	var fd int
	err := o.do(func() (err error) {
		fd, err = createFile(dir, name, mode)
		return err
	})
	if err != nil {
		return err
	}
	return fillFile(fd, dir, name, mode, write)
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
