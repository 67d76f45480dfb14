package rootfs

import (
	"errors"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/script"
)

func Resolve(path string) (Source, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return Source{}, failed("open", path)(err)
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return Source{}, failed("open", path)(err)
	}
	resolved, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	if err != nil {
		return Source{}, err
	}
	return Source{Path: resolved, Device: stat.Dev, Inode: stat.Ino, Mode: stat.Mode, UID: stat.Uid, GID: stat.Gid}, nil
}

func (s Source) IsDir() bool { return s.Mode&unix.S_IFMT == unix.S_IFDIR }

// detach returns a new mount of a source and all beneath it, attached
// nowhere. A descriptor from another mount namespace cannot be mounted, so
// the path is opened again and must lead to the same inode.
func (b *builder) detach(source *Source) (tree script.Word) {
	s, explain := b.s, failed("open", source.Path)
	replaced := func(error) error { return explain(errReplaced) }
	fd := s.Call(explain, unix.SYS_OPENAT2, unix.AT_FDCWD, source.Path, &withoutLinks, unix.SizeofOpenHow)
	s.Call(replaced, unix.SYS_FSTAT, fd, b.stat)
	s.FailIf(b.stat.Word(script.StatDevice).IsNot(int(source.Device)), replaced)
	s.FailIf(b.stat.Word(script.StatInode).IsNot(int(source.Inode)), replaced)
	defer s.Close(fd)
	return b.cloneTree(fd, "", source.Path)
}

// attachAndConfirm attaches a Share, Overlay or Copy, and fails unless its path then leads to it.
// A symlink can send the mount over the root, or over that very symlink. The masks
// beneath the path would then find nothing to hide, with their files in view elsewhere.
func (b *builder) attachAndConfirm(entry *Entry) {
	s, mounted := b.s, b.s.Data(new(unix.Stat_t))
	b.attach(entry)
	switch explain := failed("open", entry.Path); entry.Kind {
	case Share:
		s.Call(explain, unix.SYS_FSTAT, b.trees[&entry.Source], mounted)
	case Overlay:
		s.Call(explain, unix.SYS_NEWFSTATAT, unix.AT_FDCWD, mergedPath(entry.Path), mounted)
	default:
		s.Call(explain, unix.SYS_NEWFSTATAT, unix.AT_FDCWD, entry.staged(entry.Path), mounted)
	}
	misled := func(error) error { return OpMount.failed("mount", entry.Path)(errMisled) }
	found, difference := b.openInRoot(entry.Path, 0), s.Var()
	s.Call(misled, unix.SYS_FSTAT, found, b.stat)
	s.Close(found)
	for _, field := range []uintptr{script.StatDevice, script.StatInode} {
		s.Compute(difference, b.stat.Word(field), -1, mounted.Word(field))
		s.FailIf(difference.IsNot(0), misled)
	}
}

var (
	errMisled    = errors.New("a symlink leads it to a folder above itself; choose another destination with SRC:DST")
	withoutLinks = unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	errReplaced  = errors.New("it was replaced while the sandbox started; run again")
)

// IDMap sets Tree to an idmapped mount, whose file owners are translated by
// the user namespace userns. It needs root. It fails with EINVAL or EPERM on a
// filesystem that cannot translate, and then leaves Tree as a plain mount.
//
// It is not a script, since a slow filesystem would then hold up every goroutine.
func (s *Source) IDMap(userns *os.File) error {
	fd, err := unix.Openat2(unix.AT_FDCWD, s.Path, &withoutLinks)
	if err != nil {
		return failed("open", s.Path)(err)
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Dev != s.Device || stat.Ino != s.Inode {
		return failed("open", s.Path)(errReplaced)
	}
	tree, err := unix.OpenTree(fd, "", cloneFlags)
	if err != nil {
		return OpMount.failed("copy the mount of", s.Path)(err)
	}
	s.Tree = os.NewFile(uintptr(tree), s.Path)
	attributes := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Propagation: unix.MS_PRIVATE, Userns_fd: uint64(userns.Fd())}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attributes); err != nil {
		return failed("restrict", s.Path)(err)
	}
	return nil
}

// maxLinks is how many symlinks the kernel follows in one path; see path_resolution(7).
const maxLinks = 40

// Follow walks an absolute path as the kernel does, so a .. after a symlink leads to the parent
// of its target. It returns the symlinks on the way, the first name that is missing, if any, and
// where the path ends. Each is at its resolved place.
//
// visit, if set, gets each name on the way. One steers if replacing it would redirect the
// path: a symlink, a folder that is left by .., or a file that is taken for a folder.
func Follow(name string, visit func(name string, steers bool)) (links []Entry, missing, end string) {
	current, rest, exists := "/", strings.Split(name, "/"), true
	// A planted chain of symlinks can spell a path far longer than any call takes.
	for len(rest) > 0 && len(links) < maxLinks && len(current) < unix.PathMax {
		next := path.Join(current, rest[0])
		text, err := os.Readlink(next)
		if visit != nil {
			visit(current, exists && (rest[0] == ".." || errors.Is(err, unix.ENOTDIR)))
			visit(next, err == nil)
		}
		if exists && os.IsNotExist(err) {
			missing = next
		}
		exists = exists && missing == "" && !errors.Is(err, unix.ENOTDIR)
		rest = rest[1:]
		if err != nil {
			current = next
			continue
		}
		links = append(links, Entry{Kind: Link, Path: next, Text: text})
		rest = append(strings.Split(text, "/"), rest...)
		if path.IsAbs(text) {
			current = "/"
		}
	}
	return links, missing, path.Join(current, path.Join(rest...))
}

// LinksTo lists the symlinks that lead from an absolute path to its file.
func LinksTo(name string) []Entry {
	links, _, _ := Follow(name, nil)
	return links
}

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
