package nsjail

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
)

// maxShares keeps the plan's descriptors within one message.
const maxShares = 200

func (s *spec) resolveShares() error {
	for _, share := range s.policy.ReadOnly {
		if err := s.addShare("--ro", share, rootfs.Entry{Kind: rootfs.Share}); err != nil {
			return err
		}
	}
	for _, share := range s.policy.Writable {
		if err := s.addShare("--rw", share, rootfs.Entry{Kind: rootfs.Share, Writable: true}); err != nil {
			return err
		}
	}
	return nil
}

// addShare completes entry with a share's source and target, and adds it.
// flag is for errors.
func (s *spec) addShare(flag string, share Share, entry rootfs.Entry) (err error) {
	refuse := func(format string, args ...any) error {
		return fmt.Errorf("%s %s: %w", flag, share.Source, fmt.Errorf(format, args...))
	}
	if len(s.shares) == maxShares {
		return refuse("that is more than %d shares; share a folder that holds several", maxShares)
	}
	if entry.Source, err = rootfs.Resolve(share.Source); err != nil {
		return refuse("%w; name a file or folder that you can reach", errors.Unwrap(err))
	}
	if kind := entry.Source.Mode & unix.S_IFMT; kind != unix.S_IFDIR && kind != unix.S_IFREG {
		return refuse("only files and folders can be shared, and this is a device, socket or pipe")
	}
	entry.Dir = entry.Source.IsDir()
	switch {
	case share.Target == "":
		if entry.Path, err = filepath.Abs(share.Source); err != nil {
			return refuse("%w", err)
		}
	case path.IsAbs(share.Target):
		entry.Path = path.Clean(share.Target)
	default:
		entry.Path = path.Join(workDir, share.Target)
	}
	if entry.Path == "/" && entry.Source.Path == "/" && entry.Kind == rootfs.Share {
		return s.shareWholeHost(flag, entry)
	}
	if entry.Path == "/" || entry.Path == "/dev" || rootfs.Within(entry.Path, "/proc") {
		return refuse("it would cover the sandbox's own %s; give it another place, as in %s %s:/host", entry.Path, flag, share.Source)
	}
	for _, other := range s.shares {
		if other.Path == entry.Path && other != entry {
			return refuse("%s is already a share of %s; drop one, or give it another place with SRC:DST", entry.Path, other.Source.Path)
		}
	}
	if !slices.Contains(s.shares, entry) {
		s.shares = append(s.shares, entry)
		slices.SortStableFunc(s.shares, func(a, b rootfs.Entry) int { return cmp.Compare(len(a.Path), len(b.Path)) })
	}
	return nil
}

// shownAt lists where the shares show a resolved host path.
func (s *spec) shownAt(hostPath string) (places []string) {
	for _, share := range s.shares {
		if share.Source.Path == "" || !rootfs.Within(hostPath, share.Source.Path) {
			continue
		}
		place := path.Join(share.Path, strings.TrimPrefix(hostPath, share.Source.Path))
		if rootfs.Holder(s.shares, place).Path == share.Path {
			places = append(places, place)
		}
	}
	return places
}

// shows reports whether a path inside lies in something that comes from the host.
func (s *spec) shows(inside string) bool {
	holder := rootfs.Holder(s.setup.Root.Entries, inside)
	return holder != nil && holder.Kind != rootfs.Scratch && holder.Kind != rootfs.Mask
}

// adoptSources lets a root caller's program use host files as their owner would.
func (r *run) adoptSources() error {
	if !r.identity.stranger || r.setup.Bare {
		return nil
	}
	for _, source := range r.setup.Root.Sources() {
		err := r.identity.adopt(source)
		if tree := source.Tree; tree != nil {
			r.atClose(func() { tree.Close() })
		}
		if err == nil {
			continue
		}
		writable := slices.ContainsFunc(r.shares, func(share rootfs.Entry) bool {
			return share.Kind == rootfs.Share && share.Writable && share.Source.Path == source.Path
		})
		if !openToAll(*source, writable) {
			return fmt.Errorf("share %s: root's program runs as an unprivileged user, and this filesystem or container cannot lend it "+
				"the owner's rights (%w); run jail as an ordinary user, or copy the files with --in and --out", source.Path, err)
		}
	}
	return nil
}

// openToAll reports whether a stranger has the rights that a share needs.
func openToAll(source rootfs.Source, writable bool) bool {
	return source.Mode&unix.S_IROTH != 0 && (!writable || source.Mode&unix.S_IWOTH != 0)
}

// hostPath makes a name absolute. Unlike filepath.Abs it takes a leading .. as
// the kernel does, even if the working folder was reached through a link.
func hostPath(name string) (string, error) {
	if !strings.HasPrefix(path.Clean(name), "..") {
		return filepath.Abs(name)
	}
	cwd, err := unix.Getwd()
	return path.Join(cwd, name), err
}
