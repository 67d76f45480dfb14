package workspace

import (
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Layer is the folder at Path beneath Base. One with no Base is empty.
type Layer struct {
	Base *os.File
	Path string
}

// visit calls use with the layer's top, or with nil if it has none.
func (l Layer) visit(use func(top *entry) error) error {
	if l.Base == nil {
		return use(nil)
	}
	return visitUntrusted(int(l.Base.Fd()), l.Path, use)
}

// A Flattener makes one layer for overlayfs that shows what two do. Upper's files
// are copied. Lower's never change, so they are hard-linked.
type Flattener struct {
	Upper, Lower Layer
	// These hold paths from the top of Upper. Skip is what is left out of it. Opaque are the
	// folders that hide what is beneath, and Implied those that are left out if they are empty.
	Skip, Opaque, Implied map[string]bool
	// Mounted are the folders that show in place of Upper's own.
	Mounted map[string]Layer
	// UID and GID own the new layer.
	UID, GID int
	// Place is where the program sees the top, for errors.
	Place string

	// links is a folder with a name for each copied file that has several, since its first may end up in an unreadable folder.
	links *os.File
}

// Into makes the layer as name in dir.
func (f *Flattener) Into(dir *os.File, name string) error {
	links, err := os.MkdirTemp(dir.Name(), "links")
	if err != nil {
		return err
	}
	defer os.RemoveAll(links)
	if f.links, err = os.Open(links); err != nil {
		return err
	}
	defer f.links.Close()
	return f.Upper.visit(func(upper *entry) error {
		return f.Lower.visit(func(lower *entry) error { return f.folder(upper, lower, int(dir.Fd()), name, "", false) })
	})
}

func (e *entry) isFolder() bool { return e != nil && e.kind() == Folder }

// leavesNothing holds for a whiteout, and for a socket, which is of no use without its process.
func (e *entry) leavesNothing() bool {
	return e.kind() == Special && e.stat.Mode&unix.S_IFMT != unix.S_IFIFO
}

// folder merges two folders, either of which may be nil. bottom says that an opaque folder above hides all other layers.
func (f *Flattener) folder(upper, lower *entry, dir int, name, path string, bottom bool) error {
	// Over anything but a folder, a folder hides what lies further down.
	opaque := upper != nil && (f.Opaque[path] || overlayMark(upper, "opaque") == "y" || lower != nil && !lower.isFolder())
	if opaque {
		lower = nil
	}
	opaque = opaque || lower != nil && overlayMark(lower, "opaque") == "y"
	var names []string
	shown := lower
	for _, e := range []*entry{lower, upper} {
		if e == nil {
			continue
		}
		own, err := e.names()
		if err != nil {
			return f.failed(path, err)
		}
		names, shown = append(names, own...), e
	}
	if err := unix.Mkdirat(dir, name, 0o700); err != nil {
		return f.failed(path, err)
	}
	to, err := beneath(dir, name)
	if err != nil {
		return f.failed(path, err)
	}
	defer to.close()
	for _, child := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if err := f.child(upper, lower, to, child, join(path, child), bottom || opaque); err != nil {
			return err
		}
	}
	if f.Implied[path] && lower == nil && !opaque && unix.Unlinkat(dir, name, unix.AT_REMOVEDIR) == nil {
		return nil
	}
	if opaque && !bottom {
		if err := setOverlayMark(to.name(), "opaque", "y"); err != nil {
			return f.failed(path, err)
		}
	}
	if shown == nil {
		return f.failed(path, unix.Fchownat(dir, name, f.UID, f.GID, unix.AT_SYMLINK_NOFOLLOW))
	}
	attributes := *shown
	if f.Implied[path] {
		attributes.stat.Mode |= 0o700 // jail chose its mode, and one without these would hinder removing the layer
	}
	return f.failed(path, f.copyAttributes(&attributes, dir, name))
}

func (f *Flattener) child(upperDir, lowerDir, to *entry, name, path string, bottom bool) error {
	if mounted, found := f.Mounted[path]; found {
		return mounted.visit(func(top *entry) error { return f.folder(top, nil, to.fd, name, path, bottom) })
	} else if f.Skip[path] {
		upperDir = nil
	}
	var pair [2]*entry
	for i, dir := range []*entry{upperDir, lowerDir} {
		if dir == nil {
			continue
		}
		e, err := openUntrusted(dir.fd, name)
		if err == nil {
			defer e.close()
			pair[i] = e
		} else if err != unix.ENOENT {
			return f.failed(path, err)
		}
	}
	upper, lower := pair[0], pair[1]
	shown := upper
	if shown == nil {
		shown = lower
	}
	switch {
	case shown == nil, shown.leavesNothing() && bottom:
		return nil
	case tooDeep(path):
		return f.failed(path, errTooDeep)
	case shown.isFolder():
		return f.folder(upper, lower, to.fd, name, path, bottom)
	case shown.leavesNothing():
		return f.failed(path, whiteOut(to, name))
	case upper == nil && unix.Linkat(lowerDir.fd, name, to.fd, name, 0) == nil: // else it has as many names as it can
		return nil
	}
	return f.failed(path, f.copy(shown, to.fd, name))
}

// copy copies a file, symlink or named pipe, and keeps the hard links among such.
func (f *Flattener) copy(from *entry, dir int, name string) error {
	links, inode := int(f.links.Fd()), strconv.FormatUint(from.stat.Dev, 10)+"-"+strconv.FormatUint(from.stat.Ino, 10)
	if from.stat.Nlink > 1 {
		// Any other failure is final, since a copy for each of many names could fill the disk.
		if err := unix.Linkat(links, inode, dir, name, 0); err != unix.ENOENT && err != unix.EMLINK {
			return err
		}
		_ = unix.Unlinkat(links, inode, 0)
	}
	node, err := from.node()
	switch {
	case err != nil:
	case node.Is(File):
		err = copySparse(from, dir, name)
	case node.Is(Link):
		err = unix.Symlinkat(string(node.Target), dir, name)
	default:
		err = unix.Mkfifoat(dir, name, 0o600)
	}
	if err == nil {
		err = f.copyAttributes(from, dir, name)
	}
	if err == nil && from.stat.Nlink > 1 {
		err = unix.Linkat(dir, name, links, inode, 0)
	}
	return err
}

// copySparse keeps a file's holes, so that the copy takes no more space than --disk allowed the original.
func copySparse(from *entry, dir int, name string) error {
	source, err := from.open()
	if err != nil {
		return err
	}
	defer source.Close()
	to, err := CreateFile(dir, name, 0o600)
	if err != nil {
		return err
	}
	for end := int64(0); err == nil && end < from.stat.Size; {
		start, noData := source.Seek(end, unix.SEEK_DATA)
		if errors.Is(noData, unix.ENXIO) {
			break
		} else if end, err = source.Seek(start, unix.SEEK_HOLE); noData != nil || err != nil {
			err = errors.Join(noData, err)
		} else {
			_, err = io.Copy(io.NewOffsetWriter(to, start), io.NewSectionReader(source, start, end-start))
		}
	}
	return errors.Join(err, to.Truncate(from.stat.Size), to.Close())
}

// copyAttributes leaves out set-id bits.
func (f *Flattener) copyAttributes(from *entry, dir int, name string) error {
	if from.kind() == File || from.isFolder() {
		if err := copyExtended(from, "/proc/self/fd/"+strconv.Itoa(dir)+"/"+name); err != nil {
			return err
		}
	}
	err := unix.Fchownat(dir, name, f.UID, f.GID, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && from.kind() != Link {
		err = unix.Fchmodat(dir, name, from.stat.Mode&(0o777|unix.S_ISVTX), 0)
	}
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{from.stat.Atim, from.stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}

// copyExtended copies the user.* attributes that fit. Of overlayfs's own it keeps only whether the file came
// from the lowest layer: in a plain scratch folder a program can forge them, a redirect among them.
func copyExtended(from *entry, to string) error {
	const maxBytes = 64 << 10 // of the list, and of a value; see xattr(7)
	if size, _ := unix.Listxattr(from.name(), nil); size <= 0 {
		return nil
	}
	buffer := make([]byte, maxBytes)
	size, _ := unix.Listxattr(from.name(), buffer)
	names := strings.Split(string(buffer[:max(size, 0)]), "\x00")
	if slices.Contains(names, overlayPrefix+"origin") {
		if err := setOverlayMark(to, "origin", ""); err != nil {
			return err
		}
	}
	for _, name := range names {
		if !strings.HasPrefix(name, "user.") || strings.HasPrefix(name, overlayPrefix) {
			continue
		} else if size, err := unix.Getxattr(from.name(), name, buffer); err == nil {
			_ = unix.Setxattr(to, name, buffer[:size], 0) // ext4 has only a block for them
		}
	}
	return nil
}

func (f *Flattener) failed(path string, err error) error {
	return PathError("copy", join(f.Place, path), err)
}

const overlayPrefix = "user.overlay."

func setOverlayMark(name, mark, value string) error {
	return unix.Setxattr(name, overlayPrefix+mark, []byte(value), 0)
}

// whiteOut marks a name as deleted. overlayfs hides a whiteout from a listing only in a folder
// that several layers have, or that has an origin, and the host may remove its folder.
func whiteOut(dir *entry, name string) error {
	if err := unix.Mknodat(dir.fd, name, unix.S_IFCHR, 0); err != nil {
		return err
	}
	return setOverlayMark(dir.name(), "origin", "")
}

// LinkOnWay returns the first symlink in a layer at or above a path from its top, or "".
func (l Layer) LinkOnWay(path string) (link string) {
	for end := range len(path) + 1 {
		if link != "" || end < len(path) && path[end] != '/' {
			continue
		}
		err := Layer{l.Base, join(l.Path, path[:end])}.visit(func(e *entry) error {
			if e != nil && e.kind() == Link {
				link = path[:end]
			}
			return nil
		})
		if err != nil {
			return path[:end]
		}
	}
	return link
}
