package nsjail

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
)

const maxGivenFiles = 10_000

// resolveFiles has Policy.Files written straight into the scratch space, where
// they count against the disk limit and never touch the host's folders.
func (s *spec) resolveFiles() error {
	files := s.policy.Files
	if len(files) == 0 {
		return nil
	}
	if len(files) > maxGivenFiles {
		return fmt.Errorf("%d files are more than the limit of %d; share a folder instead", len(files), maxGivenFiles)
	}
	if s.policy.Session != "" {
		return errors.New("files cannot be given to a command in a lasting sandbox; give them when it starts")
	}
	names := slices.Sorted(maps.Keys(files))
	for _, name := range names {
		if !filepath.IsLocal(name) || path.Clean(name) == "." || strings.HasSuffix(name, "/") || strings.Contains(name, "\x00") || len(name) >= unix.PathMax {
			return fmt.Errorf("the file name %.200q does not name a file beneath %s; write a relative one like src/main.py", name, workDir)
		}
		if holder := rootfs.Holder(s.setup.Root.Entries, path.Join(workDir, name)); holder.Kind != rootfs.Scratch {
			return fmt.Errorf("the file %q would be hidden by the share at %s; rename one of them", name, holder.Path)
		}
	}
	s.notes = append(s.notes, fmt.Sprintf("%d given files are written to %s", len(names), workDir))
	s.setup.SendStage = true
	s.onReady = append(s.onReady, func(r *run) error { return r.writeGivenFiles(names) })
	return nil
}

func (r *run) writeGivenFiles(names []string) error {
	if r.ready.Stage == nil {
		return errors.New("files cannot be given at this isolation level; use --isolation native")
	}
	if r.identity.stranger {
		// Root has no id in the sandbox, so its file system would refuse root's files.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		gid, _ := unix.SetfsgidRetGid(r.identity.gid)
		uid, _ := unix.SetfsuidRetUid(r.identity.uid)
		defer func() { _, _ = unix.Setfsuid(uid), unix.Setfsgid(gid) }()
	}
	for _, name := range names {
		err := writeGivenFile(int(r.baseOf(workDir).Fd()), rootfs.ScratchPath(path.Join(workDir, name)), r.policy.Files[name])
		switch {
		case errors.Is(err, unix.ENOSPC):
			return fmt.Errorf("the file %q does not fit in the scratch space; raise --disk", name)
		case errors.Is(err, unix.EEXIST), errors.Is(err, unix.ENOTDIR):
			return fmt.Errorf("the file %q clashes with another of its name, or of its folder's; rename one of them", name)
		case err != nil:
			return fmt.Errorf("write the file %q: %w", name, err)
		}
	}
	return nil
}

// writeGivenFile makes a new file and its folders beneath top, following no link.
func writeGivenFile(top int, name, text string) error {
	dir := top
	for folder := range strings.SplitSeq(path.Dir(name), "/") {
		_ = unix.Mkdirat(dir, folder, 0o755) // opening it says what is wrong, if anything
		next, err := unix.Openat(dir, folder, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if dir != top {
			unix.Close(dir)
		}
		if err == unix.ENOENT {
			return unix.ENOSPC
		} else if err != nil {
			return err
		}
		dir = next
	}
	defer unix.Close(dir)
	mode := uint32(0o644)
	if strings.HasPrefix(text, "#!") {
		mode = 0o755
	}
	fd, err := unix.Openat(dir, path.Base(name), unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err != nil {
		return err
	}
	_ = unix.Flock(fd, unix.LOCK_EX)
	file := os.NewFile(uintptr(fd), path.Base(name))
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Close()); err != nil || mode&0o100 == 0 {
		return err
	}
	// Another run's fork may have copied the descriptor, and until it lets go
	// the file cannot be executed. The lock lasts exactly as long.
	if fd, err = unix.Openat(dir, path.Base(name), unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Flock(fd, unix.LOCK_SH)
}
