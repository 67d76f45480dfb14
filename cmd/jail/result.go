package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/rootfs"
)

// A resultFile is where --result goes. It is opened before the run, so that a
// bad path costs nothing and the program cannot redirect it with a link.
type resultFile struct {
	file *os.File
	// path is empty for a descriptor that we inherited.
	path string
}

// openResult follows no link in a writable share, and none at all unless the shares are allKnown.
func openResult(path string, writable []nsjail.Share, allKnown bool) (*resultFile, error) {
	if path == "" {
		return nil, nil
	}
	// Reopening would fail on a socket or another user's pipe, and empty a file.
	number, inherited := strings.CutPrefix(strings.NewReplacer("/dev/stdout", "/dev/fd/1", "/dev/stderr", "/dev/fd/2").Replace(path), "/dev/fd/")
	if fd, err := strconv.Atoi(number); inherited && err == nil {
		mode, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		if own, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil || own != 0 || mode&unix.O_ACCMODE == unix.O_RDONLY {
			return nil, fmt.Errorf("--result %s: that descriptor is not open for writing; add %d>FILE", path, fd)
		}
		return &resultFile{file: os.NewFile(uintptr(fd), path)}, nil
	}
	if link := linkInShares(path, writable); link != "" {
		return nil, fmt.Errorf("--result %s: the link %s lies in a writable share, where a program could have planted it; name the file itself", path, link)
	}
	fd, err := create(path, allKnown)
	if err == unix.ELOOP {
		return nil, fmt.Errorf("--result %s: the path has a link, which a program could have planted; name the file itself", path)
	} else if err != nil {
		return nil, fmt.Errorf("--result %s: %w; name a file that you can write", path, err)
	}
	return &resultFile{os.NewFile(uintptr(fd), path), path}, nil
}

func create(path string, followLinks bool) (int, error) {
	const flags, mode = unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC | unix.O_CLOEXEC, 0o666
	if followLinks {
		return unix.Open(path, flags, mode)
	}
	return unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: flags, Mode: mode, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// linkInShares returns a link on the way to path that lies in one of the shares.
func linkInShares(path string, shares []nsjail.Share) string {
	for _, share := range shares {
		top, err := rootfs.Resolve(share.Source)
		if cwd, _ := unix.Getwd(); !strings.HasPrefix(path, "/") {
			path = cwd + "/" + path
		}
		for _, link := range rootfs.LinksTo(path) {
			if err == nil && rootfs.Within(link.Path, top.Path) {
				return link.Path
			}
		}
	}
	return ""
}

func (r *resultFile) write(result *nsjail.Result) error {
	if r == nil {
		return nil
	}
	// In a writable share the program could have written here, or swapped the file.
	if ours, err := r.file.Stat(); r.path != "" && err == nil && ours.Mode().IsRegular() {
		if now, err := os.Stat(r.path); err != nil || !os.SameFile(ours, now) {
			return fmt.Errorf("%s was moved or replaced during the run; keep it outside the writable shares", r.path)
		}
		if err := r.file.Truncate(0); err != nil {
			return err
		}
	}
	return report.JSON(r.file, result)
}
