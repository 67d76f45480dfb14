package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/rootfs"
)

// A resultFile is where --result goes. It is opened before the run, so that a
// bad path costs nothing and the program cannot redirect it with a symlink.
type resultFile struct {
	file *os.File
	// path is resolved. It is empty for all but a regular file that we opened.
	path string
}

// openResult follows no symlink in a writable share, where an earlier run could
// have aimed one at a file to overwrite. Unless sharesKnown, it follows none at all.
func openResult(path string, policy nsjail.Policy, sharesKnown bool) (*resultFile, error) {
	// Reopening would fail on a socket or another user's pipe, and empty a file.
	number, inherited := strings.CutPrefix(strings.NewReplacer("/dev/stdout", "/dev/fd/1", "/dev/stderr", "/dev/fd/2").Replace(path), "/dev/fd/")
	if fd, err := strconv.Atoi(number); inherited && err == nil {
		mode, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		own, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0) // only the runtime's own descriptors are close-on-exec
		if err != nil || own != 0 || mode&unix.O_ACCMODE == unix.O_RDONLY {
			return nil, fmt.Errorf("--result %s: that descriptor is not open for writing; add %d>FILE", path, fd)
		}
		return &resultFile{file: os.NewFile(uintptr(fd), path)}, nil
	}
	absolute := path
	if !filepath.IsAbs(path) {
		cwd, _ := unix.Getwd()
		absolute = cwd + "/" + path // filepath.Abs would drop a symlink that .. follows
	}
	isWritable := func(name string) bool {
		return slices.ContainsFunc(policy.Writable, func(share nsjail.Share) bool {
			source, err := rootfs.Resolve(share.Source)
			return err == nil && rootfs.Within(name, source.Path)
		})
	}
	if link := rootfs.PlantedLink(absolute, func(link rootfs.Entry) bool { return isWritable(link.Path) }); link != "" {
		return nil, fmt.Errorf("--result %s: the link %s lies in a writable share, where a program could have planted it; name the file itself", path, link)
	}
	if found, err := rootfs.Resolve(path); err == nil && found.Mode&unix.S_IFMT == unix.S_IFIFO {
		if isWritable(found.Path) {
			return nil, fmt.Errorf("--result %s: that pipe lies in a writable share, where a program could write to it; name a file, or a pipe elsewhere", path)
		} else if policy.Timeout > 0 { // opening it waits for a reader
			defer time.AfterFunc(policy.Timeout, func() {
				say("--result " + path + ": nobody opened that pipe within the time limit")
				os.Exit(exitTime)
			}).Stop()
		}
	}
	fd, err := create(path, sharesKnown)
	if err == unix.ELOOP {
		return nil, fmt.Errorf("--result %s: the path has a link, which a program could have planted; name the file itself", path)
	} else if err != nil {
		return nil, fmt.Errorf("--result %s: %w; name a file that you can write", path, err)
	}
	r := &resultFile{file: os.NewFile(uintptr(fd), path)}
	if found, err := rootfs.Resolve(path); err == nil && found.Mode&unix.S_IFMT == unix.S_IFREG {
		r.path = found.Path
	}
	return r, nil
}

const createFlags, createMode = unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC | unix.O_CLOEXEC, 0o666

func create(path string, followLinks bool) (int, error) {
	if followLinks {
		return unix.Open(path, createFlags, createMode)
	}
	return unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: createFlags, Mode: createMode, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// protect asks for a read-only mount over a regular file, so that the program cannot forge the
// result there. A command in a session, or one without namespaces, can have no mounts of its own.
func protect(policy *nsjail.Policy, file *os.File) {
	if len(policy.Writable) == 0 && policy.OutDir == "" || policy.Session != "" || slices.Contains(policy.Without, nsjail.Namespaces) {
		return
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return
	}
	name, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", file.Fd()))
	if named, err := os.Lstat(name); err == nil && os.SameFile(info, named) {
		policy.Protect = append(policy.Protect, name)
	}
}

func (r *resultFile) write(result *nsjail.Result) error {
	if r == nil {
		return nil
	}
	if r.path != "" {
		if err := r.restore(); err != nil {
			return fmt.Errorf("%s was moved or replaced during the run (%w); keep it outside the writable shares", r.path, err)
		}
	}
	return report.JSON(r.file, result)
}

// restore empties or recreates a file that could not be protected, in case the program changed it.
func (r *resultFile) restore() error {
	opened, err := r.file.Stat()
	if err != nil {
		return err
	}
	if now, err := os.Lstat(r.path); err == nil && os.SameFile(opened, now) {
		return r.file.Truncate(0)
	}
	dir, err := unix.Openat2(unix.AT_FDCWD, filepath.Dir(r.path), &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	_ = unix.Unlinkat(dir, filepath.Base(r.path), 0) // creating it says if something is still there
	fd, err := unix.Openat(dir, filepath.Base(r.path), createFlags|unix.O_EXCL, createMode)
	if err == nil {
		r.file = os.NewFile(uintptr(fd), r.path)
	}
	return err
}
