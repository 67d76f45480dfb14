package nsjail

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
)

func (s *spec) resolveCopyOnWrite() error {
	if len(s.policy.CopyOnWrite) == 0 {
		return nil
	}
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	for _, share := range s.policy.CopyOnWrite {
		if err := s.addCopyOnWrite(share, string(mounts)); err != nil {
			return err
		}
	}
	for _, share := range slices.Clone(s.shares) {
		if share.Kind != rootfs.Overlay && share.Kind != rootfs.Copy {
			continue
		}
		if repository, ok := s.worktreeRepository(share); ok {
			if err := s.addCopyOnWrite(repository, string(mounts)); err != nil {
				return err
			}
			s.files.gitDirs = append(s.files.gitDirs, repository.Target)
		}
	}
	s.onPrepare = append(s.onPrepare, (*run).noteForeignFiles)
	return nil
}

// addCopyOnWrite adds an overlay or, where that cannot serve, a copy whose Text says why.
func (s *spec) addCopyOnWrite(share Share, mounts string) error {
	entry := rootfs.Entry{Kind: rootfs.Overlay, Writable: true}
	if source, err := rootfs.Resolve(share.Source); err == nil {
		if !source.IsDir() {
			return fmt.Errorf("--cow %s: only a folder can be shared copy-on-write; copy a file with --in", share.Source)
		}
		entry.Source = source
		if mount := mountBeneath(mounts, source.Path); mount != "" {
			s.copyInstead(&entry, mount+" is mounted beneath it")
		} else if why := s.cannotCopyUp(source); why != "" {
			s.copyInstead(&entry, why)
		}
	}
	return s.addShare("--cow", share, entry)
}

// mountBeneath returns a mount point below dir, as the text of a mountinfo spells it, or "".
func mountBeneath(mountinfo, dir string) string {
	dir = strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace(dir)
	for line := range strings.Lines(mountinfo) {
		if fields := strings.SplitN(line, " ", 6); len(fields) == 6 && fields[4] != dir && rootfs.Within(fields[4], dir) {
			return fields[4]
		}
	}
	return ""
}

// worktreeRepository returns the repository that a share is a linked worktree of, unless it shows already.
// Each must name the other, and one of the two must do so in a file that no program could have written.
func (s *spec) worktreeRepository(share rootfs.Entry) (repository Share, ok bool) {
	dotGit := path.Join(share.Source.Path, ".git")
	pointer := s.guards.readPointer(dotGit)
	named, ok := strings.CutPrefix(pointer, "gitdir: ")
	if !ok {
		return repository, false
	}
	from := func(dir, name string) string {
		if path.IsAbs(name) {
			return path.Clean(name)
		}
		return path.Join(dir, name)
	}
	own, found := s.guards.resolve(from(share.Source.Path, named))
	if !found || rootfs.Within(own.Path, share.Source.Path) || path.Base(path.Dir(own.Path)) != "worktrees" {
		return repository, false
	}
	backPointer := s.guards.readPointer(own.Path + "/gitdir")
	back, _ := s.guards.resolve(from(own.Path, backPointer))
	repository = Share{Source: path.Join(own.Path, "../.."), Target: path.Join(from(share.Path, named), "../..")}
	if back.Path != dotGit || !s.guards.exists(repository.Source+"/objects") || slices.Contains(s.shownAt(repository.Source), repository.Target) {
		return repository, false
	}
	if s.writtenIn(dotGit, pointer) != "" && s.writtenIn(own.Path+"/gitdir", backPointer) != "" {
		s.warn(fmt.Sprintf("%s is a worktree of %s only by the word of files that a program could have written, so git will not work in it; if you trust that, add --cow %s",
			share.Source.Path, repository.Source, shellQuote(repository.Source+":"+repository.Target)))
		return repository, false
	}
	return repository, true
}

// readPointer returns the one line of a small regular file, or "" if there is no such file or it can be no path.
func (i *inspector) readPointer(name string) string {
	if i.kindOf(name) != unix.S_IFREG {
		return ""
	}
	text, whole := i.read(name, unix.PathMax)
	if !whole || strings.Contains(text, "\x00") {
		return ""
	}
	return strings.TrimRight(text, "\r\n")
}

// cannotCopyUp says why an overlay could change nothing in a source, or is empty.
// It copies up only files whose owner and group the sandbox has an id for.
func (s *spec) cannotCopyUp(source rootfs.Source) string {
	if !s.identity.stranger {
		if int(source.UID) != s.identity.uid || int(source.GID) != s.identity.gid {
			return "its owner or group is not your own"
		}
		return ""
	}
	err := s.identity.adopt(&source)
	if wire.CloseAll(source.Tree); err != nil {
		return "its filesystem cannot lend the owner's rights"
	}
	return ""
}

func (s *spec) copyInstead(share *rootfs.Entry, why string) {
	share.Kind, share.Text = rootfs.Copy, why
	s.notes = append(s.notes, share.Source.Path+" is copied whole, as with --in, because "+why)
}

// noteForeignFiles explains a failure that a file further down may have caused.
// Looking for one takes a walk, so only a failure pays for it.
func (r *run) noteForeignFiles() error {
	r.atEnd(func() {
		for _, share := range r.shares {
			if share.Kind != rootfs.Overlay || r.result.Status != StatusExited || r.result.ExitCode == 0 {
				continue
			}
			if name := foreignFile(share.Source); name != "" {
				r.report(name + " has another owner or group than its share, so it cannot be changed under --cow; --in has no such limit")
			}
		}
	})
	return nil
}

// foreignFile looks through the start of a tree for a file whose owner or group is not the top's.
func foreignFile(top rootfs.Source) (found string) {
	const maxLooks = 2000
	looks := 0
	_ = filepath.WalkDir(top.Path, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			if stat := info.Sys().(*syscall.Stat_t); stat.Uid != top.UID || stat.Gid != top.GID {
				found = name
			}
		}
		if looks++; found != "" || looks == maxLooks {
			return fs.SkipAll
		} else if entry.IsDir() && entry.Name() == ".git" {
			return fs.SkipDir
		}
		return nil
	})
	return found
}
