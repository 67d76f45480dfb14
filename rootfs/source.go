package rootfs

import (
	"errors"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func Resolve(path string) (Source, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return Source{}, failed("open", path, err)
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return Source{}, failed("open", path, err)
	}
	resolved, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	if err != nil {
		return Source{}, err
	}
	return Source{Path: resolved, Device: stat.Dev, Inode: stat.Ino, Mode: stat.Mode, UID: stat.Uid, GID: stat.Gid}, nil
}

func (s Source) IsDir() bool { return s.Mode&unix.S_IFMT == unix.S_IFDIR }

// detach returns a new mount of the source and all beneath it, attached
// nowhere. A descriptor from another mount namespace cannot be mounted, so
// the path is opened again and must lead to the same inode.
func (s Source) detach() (*os.File, error) {
	if s.Tree != nil {
		return s.Tree, nil
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, s.Path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, failed("open", s.Path, err)
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Dev != s.Device || stat.Ino != s.Inode {
		return nil, failed("open", s.Path, errors.New("it was replaced while the sandbox started; run again"))
	}
	return cloneTree(fd, "", s.Path)
}

// IDMap sets Tree to an idmapped mount, whose file owners are translated by
// the user namespace userns. It needs root. It fails with EINVAL or EPERM on a
// filesystem that cannot translate, and then leaves Tree as a plain mount.
func (s *Source) IDMap(userns *os.File) (err error) {
	if s.Tree, err = s.detach(); err != nil {
		return err
	}
	return restrict(s.Tree, s.Path, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(userns.Fd())})
}

// maxLinks is how many symlinks the kernel follows in one path; see path_resolution(7).
const maxLinks = 40

// A Walk is how a path resolves. Every name in it is at its resolved place.
type Walk struct {
	// Names are all that it looks up, whether they exist or not.
	Names []string
	Links []Entry
	// Turns are the folders that it leaves by .., and a file that it takes for a folder.
	// To replace one redirects the path, as replacing a symlink does.
	Turns []string
	// Missing is the first name that is absent, if any.
	Missing, End string
}

// Follow walks an absolute path as the kernel does, so a .. after a symlink leads to the parent of its target.
func Follow(name string) (w Walk) {
	current, rest, blocked := "/", strings.Split(name, "/"), false
	for len(rest) > 0 && len(w.Links) < maxLinks {
		part, next := rest[0], path.Join(current, rest[0])
		rest, w.Names = rest[1:], append(w.Names, next)
		text, err := os.Readlink(next)
		switch {
		case blocked:
		case os.IsNotExist(err):
			w.Missing, blocked = next, true
		case part == "..", errors.Is(err, unix.ENOTDIR):
			w.Turns, blocked = append(w.Turns, current), part != ".."
		}
		if err != nil {
			current = next
			continue
		}
		w.Links = append(w.Links, Entry{Kind: Link, Path: next, Text: text})
		rest = append(strings.Split(text, "/"), rest...)
		if path.IsAbs(text) {
			current = "/"
		}
	}
	w.End = path.Join(current, path.Join(rest...))
	return w
}

// LinksTo lists the symlinks that lead from an absolute path to its file.
func LinksTo(name string) []Entry { return Follow(name).Links }

// PlantedLink returns the first symlink on the way to an absolute path that a sandboxed
// program could make or change, as plantable judges, or "". Such a one may redirect the caller.
func PlantedLink(name string, plantable func(link Entry) bool) string {
	for _, link := range LinksTo(name) {
		if plantable(link) {
			return link.Path
		}
	}
	return ""
}
