package pool

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http/httputil"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/workspace"
)

// FilesJob names [ServeFiles] among jailctl's internal jobs.
const FilesJob = "files"

const attributePrefix = "user."

// ServeFiles is the half of a file call that runs in the sandbox, which alone decides where a path leads.
func ServeFiles([]string) error {
	_ = unix.Dup3(1, 2, 0) // 2 is this program's file, which a path through /proc/self must not reach
	j := &job{in: bufio.NewReader(os.Stdin), out: bufio.NewWriter(os.Stdout)}
	line, err := j.in.ReadBytes('\n')
	if err := cmp.Or(err, json.Unmarshal(line, &j.request)); err != nil {
		return err
	}
	j.Path, j.To = absolute(j.Path), absolute(j.To)
	if err := j.do(); err != nil {
		failure := reply{Name: j.Path}
		if at, ok := errors.AsType[*fs.PathError](err); ok {
			failure.Name = at.Path
		}
		if bound, ok := errors.AsType[passed](err); ok {
			failure.Passed = string(bound)
		} else if !errors.As(err, &failure.Errno) {
			failure.Errno = unix.EIO
		}
		j.send(failure)
	}
	return j.out.Flush()
}

// A passed error names a bound.
type passed string

func (p passed) Error() string { return string(p) }

type job struct {
	request
	in  *bufio.Reader
	out *bufio.Writer
}

func absolute(name string) string {
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = "." + name[1:]
	}
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", os.Getenv("HOME"), name)
}

// send leaves an error to the writer, which keeps it for Flush.
func (j *job) send(r reply) { _ = json.NewEncoder(j.out).Encode(r) }

func (j *job) do() (err error) {
	switch j.Op {
	case opList:
		if err = j.list(j.Path, max(j.Depth, 1)); err == nil {
			j.send(reply{})
		}
		return err
	case opRemove:
		if err = os.RemoveAll(j.Path); err == nil || errors.Is(err, unix.ENOTDIR) {
			j.send(reply{})
			return nil
		}
		return err
	case opRead:
		return j.read()
	case opWatch:
		return j.watch()
	case opWrite:
		err = j.write()
	case opMakeDir:
		if info, statErr := os.Stat(j.Path); statErr == nil && info.IsDir() {
			return unix.EEXIST
		}
		err = os.MkdirAll(j.Path, 0o777)
	case opMove:
		if err = j.move(); err == nil {
			j.Path = j.To
		}
	}
	if err != nil {
		return err
	}
	entry, err := j.describe(j.Path)
	if err == nil {
		j.send(reply{Entry: entry})
	}
	return err
}

func (j *job) describe(name string) (*Entry, error) {
	info, err := os.Lstat(name)
	if err != nil {
		return nil, err
	}
	entry := &Entry{Path: name, Owner: "nobody", Group: "nogroup", Attributes: attributes(name)}
	if info.Mode()&fs.ModeSymlink != 0 {
		if entry.Target, err = filepath.EvalSymlinks(name); err != nil {
			entry.Target, _ = os.Readlink(name)
		}
		if target, err := os.Stat(name); err == nil {
			info = target
		}
	}
	entry.Mode, entry.Size = info.Mode(), info.Size()
	if year := info.ModTime().UTC().Year(); year > 0 && year < 10000 { // JSON has no form for the others
		entry.Modified = info.ModTime().UTC()
	}
	// A sandbox maps one user and one group.
	stat := info.Sys().(*syscall.Stat_t)
	if int(stat.Uid) == os.Getuid() {
		entry.Owner = j.User
	}
	if int(stat.Gid) == os.Getgid() {
		entry.Group = j.User
	}
	return entry, nil
}

// attributeBuffer is as large as the kernel lets a list of names, or a value, be.
var attributeBuffer [64 << 10]byte

func attributeNames(name string) (names []string) {
	n, _ := unix.Listxattr(name, attributeBuffer[:])
	for attribute := range strings.SplitSeq(string(attributeBuffer[:max(n, 0)]), "\x00") {
		if strings.HasPrefix(attribute, attributePrefix) {
			names = append(names, attribute)
		}
	}
	return names
}

// attributes leaves out those that would pass maxAttributeBytes.
func attributes(name string) map[string]string {
	found, left := map[string]string{}, maxAttributeBytes
	for _, attribute := range attributeNames(name) {
		if n, err := unix.Getxattr(name, attribute, attributeBuffer[:]); err == nil && len(attribute)+n <= left {
			found[attribute], left = string(attributeBuffer[:n]), left-len(attribute)-n
		}
	}
	return found
}

// list fails only for its own folder. What has gone meanwhile, or cannot be read, is left out beneath that.
func (j *job) list(dir string, depth int) error {
	children, err := os.ReadDir(dir)
	for _, child := range children {
		name := path.Join(dir, child.Name())
		if entry, err := j.describe(name); err == nil {
			j.send(reply{Entry: entry})
		}
		if child.IsDir() && depth > 1 {
			_ = j.list(name, depth-1)
		}
	}
	return err
}

// openRegular does not wait for the other end of a named pipe.
func openRegular(name string, flags int) (*os.File, error) {
	file, err := os.OpenFile(name, flags|unix.O_NONBLOCK|unix.O_NOCTTY, 0o666)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = unix.EISDIR
	case !info.Mode().IsRegular():
		err = unix.EINVAL
	default:
		return file, nil
	}
	file.Close()
	return nil, err
}

func (j *job) read() error {
	file, err := openRegular(j.Path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	entry, err := j.describe(j.Path)
	if err != nil {
		return err
	}
	var content io.Reader = file
	if entry.Size == 0 { // as the files of /proc claim to be
		const maxUnsizedBytes = 4 << 20
		text, err := io.ReadAll(io.LimitReader(file, maxUnsizedBytes))
		if err != nil {
			return err
		}
		content, entry.Size = bytes.NewReader(text), int64(len(text))
	}
	j.send(reply{Entry: entry})
	_, _ = io.CopyN(j.out, content, entry.Size) // a reply now would be taken for content, and the caller counts the bytes
	return nil
}

// write is in place, so that a watcher sees the file's own name, and its mode and hard links stay.
// The content waits in an unnamed file until it is whole.
func (j *job) write() error {
	if err := os.MkdirAll(path.Dir(j.Path), 0o777); err != nil {
		return err
	}
	content := httputil.NewChunkedReader(j.in)
	if draft, err := os.OpenFile(path.Dir(j.Path), unix.O_TMPFILE|os.O_RDWR, 0o600); err == nil {
		defer draft.Close()
		if _, err := io.Copy(draft, content); err != nil {
			return err
		}
		content = &draining{file: draft}
	}
	file, err := openRegular(j.Path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	for _, name := range attributeNames(j.Path) {
		if j.DropAttributes != "" && strings.HasPrefix(name, j.DropAttributes) {
			err = cmp.Or(err, unix.Removexattr(j.Path, name))
		}
	}
	for name, value := range j.Attributes {
		err = cmp.Or(err, unix.Setxattr(j.Path, name, []byte(value), 0))
	}
	return cmp.Or(err, file.Close())
}

// A draining reader frees a file's space as it goes, so that a copy needs none more.
type draining struct {
	file   *os.File
	offset int64
}

func (d *draining) Read(buffer []byte) (int, error) {
	n, err := d.file.ReadAt(buffer, d.offset)
	_ = unix.Fallocate(int(d.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, d.offset, int64(n))
	d.offset += int64(n)
	return n, err
}

func (j *job) move() error {
	if _, err := os.Lstat(j.Path); err != nil {
		return err
	} else if err := os.MkdirAll(path.Dir(j.To), 0o777); err != nil {
		return err
	} else if err := unix.Rename(j.Path, j.To); err != unix.EXDEV {
		return err
	}
	// The copy gets its name only once it is whole, and only then does the source go.
	staging, err := os.MkdirTemp(path.Dir(j.To), ".move-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	if err := workspace.CopyInside(j.Path, staging+"/copy"); err != nil {
		return err
	} else if err := unix.Rename(staging+"/copy", j.To); err != nil {
		return err
	}
	return os.RemoveAll(j.Path)
}
