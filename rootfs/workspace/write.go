package workspace

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// WriteFile makes a new file beneath base, and any folders that it needs, owned
// by uid and gid. It follows no symlink. A script or an ELF file is executable.
// The error is EEXIST or ENOTDIR if the name is taken, and ENOSPC if base is full.
func WriteFile(base *os.File, name, text string, uid, gid int) error {
	mode := uint32(0o644)
	if strings.HasPrefix(text, "#!") || strings.HasPrefix(text, "\x7fELF") {
		mode = 0o755
	}
	o := owner{uid, gid}
	return o.inFolder(int(base.Fd()), name, func(dir int, name string) error { return o.writeFile(dir, name, mode, WriteText(text)) })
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
	closeLast := func() {} // only one stays open, since a job chooses how deep a name is
	defer func() { closeLast() }()
	for {
		name, rest, more := strings.Cut(path, "/")
		if !more {
			return use(dir, name)
		}
		next, err := o.folder(dir, name)
		if err != nil {
			return err
		}
		closeLast()
		closeLast, dir, path = next.close, next.fd, rest
	}
}

// writeFile makes a new file. If mode is executable, the file can be executed as soon as writeFile returns.
func (o owner) writeFile(dir int, name string, mode uint32, write func(io.Writer) error) error {
	var file *os.File
	err := o.do(func() (err error) {
		file, err = CreateFile(dir, name, mode)
		return err
	})
	if err != nil {
		return err
	}
	executable := mode&0o111 != 0
	if executable {
		_ = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	}
	if err := errors.Join(write(file), file.Close()); err != nil || !executable {
		return err
	}
	// A fork on another thread may have inherited the descriptor. Until that child closes
	// it, execve fails with ETXTBSY. The flock lasts exactly as long, so wait for it.
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Flock(fd, unix.LOCK_SH)
}

// CreateFile fails if the name is taken, so it writes through no symlink or hard link.
func CreateFile(dir int, name string, mode uint32) (*os.File, error) {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// WriteText returns a function that writes text, for a caller that streams content.
func WriteText(text string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	}
}

// Copy makes the sandbox's version, owned by uid and gid. The hash is that of
// a file's content, or of a folder's names, modes and contents. A skipped file
// that is in filtered, by its relative path, is made with that text in place of its own.
func (t *Tree) Copy(uid, gid int, filtered map[string]string) (hash string, skipped []string, err error) {
	source, err := onHost(t.Source)
	if err != nil {
		return "", nil, err
	}
	defer source.close()
	t.copied, t.copiedNames = map[Text]*Node{}, map[string][]string{}
	c := &copier{Tree: t, owner: owner{uid, gid}, filtered: filtered}
	if err := c.inFolder(int(t.Base.Fd()), t.Path, func(dir int, name string) error { return c.copy(source, dir, name, "") }); err != nil {
		return "", nil, err
	}
	if top := t.copied[""]; top.Is(File) {
		return top.SHA256, nil, nil
	}
	return fmt.Sprintf("%x", sha256.Sum256(c.listing)), c.omitted.list(), nil
}

type copier struct {
	*Tree
	owner
	filtered map[string]string
	listing  []byte
	omitted  omissions
}

func (c *copier) copy(from *entry, dir int, name, path string) error {
	node, err := from.node()
	if err != nil {
		return c.failed(path, err)
	}
	c.copied[Text(path)] = node
	switch node.Type {
	case File:
		// Only its owner can read it until it gets its mode, below.
		err = c.writeFile(dir, name, 0o600|node.Mode&0o111, func(to io.Writer) (err error) {
			node.SHA256, node.Size, err = from.copyTo(to)
			return err
		})
	case Link:
		err = c.do(func() error { return unix.Symlinkat(string(node.Target), dir, name) })
	case Folder:
		if err := c.copyFolder(from, dir, name, path); err != nil {
			return err
		}
	}
	if err == nil && node.Type != Link {
		err = unix.Fchmodat(dir, name, node.Mode, 0)
	}
	if err != nil {
		return c.failed(path, err)
	}
	c.listing = fmt.Appendf(c.listing, "%s\x00%s %o %s%s\x00", path, node.Type, node.Mode, node.SHA256, node.Target)
	// Build tools decide by these.
	return c.failed(path, unix.UtimesNanoAt(dir, name, []unix.Timespec{from.stat.Atim, from.stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW))
}

func (c *copier) copyFolder(from *entry, dir int, name, path string) error {
	names, err := from.names()
	if err != nil {
		return c.failed(path, err)
	}
	to, err := c.folder(dir, name)
	if err != nil {
		return c.failed(path, err)
	}
	defer to.close()
	for _, name := range names {
		inner := join(path, name)
		if text, found := c.filtered[inner]; found {
			if err := c.writeFile(to.fd, name, 0o600, WriteText(text)); err != nil {
				return c.failed(inner, err)
			}
		}
		if c.Skip[inner] {
			continue
		} else if tooDeep(inner) {
			return c.failed(inner, errTooDeep)
		}
		child, err := beneath(from.fd, name)
		if err != nil {
			return c.failed(inner, err)
		}
		if child.kind() == Special {
			c.omitted.add(join(c.Source, inner), errSpecial)
		} else {
			c.copiedNames[path] = append(c.copiedNames[path], name)
			err = c.copy(child, to.fd, name, inner)
		}
		child.close()
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) failed(path string, err error) error {
	return PathError("copy", join(c.Source, path), err)
}
