package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// An Inheritance is an earlier run's changes to one tree, with which another starts.
type Inheritance struct {
	// Changes has each folder before what it holds.
	Changes []Change
	// Open opens the content of a node that has an offset. If that is an [os.File], its time is kept.
	Open func(*Node) (io.ReadCloser, error)
}

// ReadLayer finds what a layer changes in a host folder as that is now. The layer's run began at a time.
func ReadLayer(layer Layer, folder string, began time.Time) (Inheritance, error) {
	tree := &Tree{Source: folder, Base: layer.Base, Path: layer.Path}
	if err := tree.Open(); err != nil {
		return Inheritance{}, err
	}
	defer tree.Close()
	return tree.bequeath(began)
}

// Bequeath lists all the changes to a copy, ignored ones included.
func (t *Tree) Bequeath() (Inheritance, error) {
	plain := &Tree{Source: t.Source, Base: t.Base, Path: t.Path, Skip: t.Skip, copied: t.copied, copiedNames: t.copiedNames, root: t.root, rootDir: t.rootDir}
	return plain.bequeath(time.Now())
}

func (t *Tree) bequeath(began time.Time) (in Inheritance, err error) {
	run := &Run{Began: began, Trees: []*Tree{t}}
	keeper := NewKeeperInPlace(run, io.Discard)
	in.Open = func(node *Node) (io.ReadCloser, error) { return keeper.Open(*node.At) }
	c := &comparison{Tree: t, began: began.UnixNano(), keeper: keeper, each: func(_ string, change Change) { in.Changes = append(in.Changes, change) }}
	if err = c.run(); err == nil && c.incomplete {
		err = errors.New(strings.Join(c.omitted.list(), "; "))
	}
	return in, err
}

// Root is the host folder that the tree's changes are relative to. If the tree is one file, name is its name there.
func (t *Tree) Root() (root Anchor, name string) {
	if t.isOneFile() {
		name = path.Base(t.Source)
	}
	t.locate()
	return t.root, name
}

// IsCopy reports whether the sandbox's version is a whole copy, and not an overlay's upper layer.
func (t *Tree) IsCopy() bool { return t.copied != nil }

// Inherit remembers what the tree started with, so that its changes answer for the host's edits since that earlier run.
func (t *Tree) Inherit(in Inheritance) {
	t.inherited, t.openInherited = make(map[Text]Change, len(in.Changes)), in.Open
	for _, change := range in.Changes {
		t.inherited[change.Path] = change
	}
}

// ancestor is the file that an edit began with, or nil unless its content was kept.
func (c Change) ancestor() *Node {
	if c.Base != nil {
		return c.Base
	} else if !c.Stale && c.Old.Is(File) && c.Old.At != nil {
		return c.Old
	}
	return nil
}

// addInherited adds the files that a tree's inherited edits began with, so that those can still be merged with the host's.
func (o *originals) addInherited(t *Tree) {
	for name, change := range t.inherited {
		node := change.ancestor()
		if node == nil || !change.New.Is(File) || !o.wants(t, string(name), node.Size) {
			continue
		}
		if file, err := t.openInherited(node); err == nil {
			content, _ := io.ReadAll(file) // the hash tells, when it is looked for
			file.Close()
			o.add(node.SHA256, content)
		}
	}
}

// inheritedOriginal is like [Tree.original], for a path whose version in the sandbox stems from an earlier run's.
func (t *Tree) inheritedOriginal(was Change) (*Node, []byte) {
	if node := was.ancestor(); node != nil {
		if content, found := t.originals.find(node.SHA256); found {
			return new(*node), content
		}
	}
	return nil, nil
}

// judgeInherited marks a change as stale if it builds on a version that the host no longer has.
// Otherwise apply would take what the host has now for the original, and overwrite it.
func (t *Tree) judgeInherited(change *Change) {
	if was, found := t.inherited[change.Path]; found {
		applied := change.Old.Equal(was.New)
		change.Stale = change.Stale || !applied && (was.Stale || !change.Old.Equal(was.Old))
		if change.Held == "" && change.New.Equal(was.New) {
			change.Held = was.Held
		}
		return
	}
	// The earlier run removed a folder above it, before the host made it.
	for dir := path.Dir(string(change.Path)); len(t.inherited) > 0 && change.Old != nil && dir != "."; dir = path.Dir(dir) {
		if was, found := t.inherited[Text(dir)]; found && !was.New.Is(Folder) {
			change.Stale = true
		}
	}
}

// Bytes is the space that the new files need.
func (in Inheritance) Bytes() (total int64) {
	counted := map[int64]bool{}
	for _, change := range in.Changes {
		if node := change.New; node.Is(File) && node.Size > 0 && node.At != nil && !counted[*node.At] {
			total, counted[*node.At] = total+node.Size, true
		}
	}
	return total
}

// WriteTo makes the changes in a tree's copy or upper layer, as uid and gid. It returns those that it left behind.
func (in Inheritance) WriteTo(tree *Tree, uid, gid int) (skipped []string, err error) {
	w := &heir{Tree: tree, owner: owner{uid, gid}, open: in.Open, modes: map[string]uint32{}, written: map[int64]string{}}
	var omitted omissions
	if !tree.IsCopy() {
		err = w.inFolder(tree.Path, func(*entry) error { return nil })
	}
	removed := "/"
	for _, change := range in.Changes {
		name := string(change.Path)
		if tree.isOneFile() {
			_, name, _ = strings.Cut(name, "/")
		}
		switch {
		case err != nil, strings.HasPrefix(string(change.Path), removed):
		case tree.skips(name):
			omitted.add(join(tree.Source, name), errCovered)
		default:
			if !change.New.Is(Folder) {
				removed = string(change.Path) + "/"
			}
			err = PathError("write", join(tree.Source, name), w.write(name, change.New))
		}
	}
	return omitted.list(), errors.Join(err, w.restoreModes())
}

var (
	errCovered = errors.New("it is hidden in this run, or another share covers it")
	errDamaged = errors.New("its stored content is damaged")
	// ErrRedirects is for a symlink that would lead a mount elsewhere, and so could leave a hidden file in view.
	ErrRedirects = errors.New("it is a symlink on the way to a hidden file or another share")
)

func (t *Tree) skips(name string) bool {
	for ; name != "." && name != ""; name = path.Dir(name) {
		if t.Skip[name] {
			return true
		}
	}
	return false
}

// An heir writes an Inheritance. Its paths are relative to the tree's Base.
type heir struct {
	*Tree
	owner
	open func(*Node) (io.ReadCloser, error)
	// modes are what the folders that it has opened up must have in the end, and opened lists those from the top down.
	modes  map[string]uint32
	opened []string
	// written has the first name of each content, for its hard links.
	written map[int64]string
}

func (w *heir) write(name string, node *Node) error {
	if node.Is(Link) {
		for skipped := range w.Skip {
			if strings.HasPrefix(skipped, name+"/") {
				return ErrRedirects
			}
		}
	}
	full := join(w.Path, name)
	parent, base := path.Split(full)
	return w.inFolder(parent, func(dir *entry) error {
		if existing, err := beneath(dir.fd, base); err == nil {
			stays := existing.isFolder() && node.Is(Folder)
			if existing.close(); !stays {
				if err := Remove(dir.name() + "/" + base); err != nil {
					return err
				}
			}
		}
		switch {
		case node.Is(Folder):
			defer func() { w.modes[full] = node.Mode }()
			return w.inFolder(full, func(*entry) error { return nil })
		case node.Is(Link):
			return w.do(func() error { return unix.Symlinkat(string(node.Target), dir.fd, base) })
		case node.Is(File):
			return w.writeContent(dir, base, full, node)
		case w.IsCopy():
			return nil
		}
		return w.do(func() error { return whiteOut(dir, base) })
	})
}

func (w *heir) writeContent(dir *entry, base, full string, node *Node) error {
	if node.At == nil {
		return errDamaged
	} else if first, found := w.written[*node.At]; found && node.Size > 0 {
		return w.inFolder(path.Dir(first), func(from *entry) error {
			return w.do(func() error { return unix.Linkat(from.fd, path.Base(first), dir.fd, base, 0) })
		})
	} else if node.Size > 0 { // an empty file has the offset of the next
		w.written[*node.At] = full
	}
	content, err := w.open(node)
	if err != nil {
		return err
	}
	defer content.Close()
	hash := sha256.New()
	err = w.writeFile(dir.fd, base, 0o600|node.Mode&0o111, func(to io.Writer) error {
		_, err := io.Copy(io.MultiWriter(to, hash), io.LimitReader(content, node.Size))
		return err
	})
	if err != nil {
		return err
	} else if hex.EncodeToString(hash.Sum(nil)) != node.SHA256 {
		return errDamaged
	}
	var stat unix.Stat_t
	if file, ok := content.(*os.File); ok && unix.Fstat(int(file.Fd()), &stat) == nil {
		_ = unix.UtimesNanoAt(dir.fd, base, []unix.Timespec{stat.Atim, stat.Mtim}, 0) // build tools decide by these
	}
	return unix.Fchmodat(dir.fd, base, node.Mode&0o777, 0)
}

// inFolder calls use with a writable folder. A missing one is made with the mode of the host's, as overlayfs would.
func (w *heir) inFolder(name string, use func(dir *entry) error) error {
	name = strings.TrimSuffix(name, "/")
	_, seen := w.modes[name]
	if parent, base := path.Split(name); !seen && name != "" {
		err := w.inFolder(parent, func(dir *entry) error {
			err := w.do(func() error { return unix.Mkdirat(dir.fd, base, 0o700) })
			if err == nil {
				w.modes[name] = w.hostMode(strings.TrimPrefix(name, w.Path))
			} else if err == unix.EEXIST {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	dir, err := beneath(int(w.Base.Fd()), name)
	if err != nil {
		return err
	}
	defer dir.close()
	if !dir.isFolder() {
		return unix.ENOTDIR
	} else if !seen && name != "" {
		if _, made := w.modes[name]; !made {
			w.modes[name] = dir.stat.Mode & 0o7777
		}
		w.opened = append(w.opened, name)
		if err := unix.Chmod(dir.name(), dir.stat.Mode&0o7777|0o700); err != nil {
			return err
		}
	}
	return use(dir)
}

func (w *heir) hostMode(relative string) uint32 {
	host, err := onHost(w.Source + relative)
	if err != nil {
		return 0o755
	}
	defer host.close()
	if !host.isFolder() {
		return 0o755
	} else if relative == "" {
		return host.stat.Mode&0o777 | 0o700 // as for any upper layer
	}
	return host.stat.Mode & 0o777
}

func (w *heir) restoreModes() (err error) {
	for _, name := range slices.Backward(w.opened) {
		if dir, missing := beneath(int(w.Base.Fd()), name); missing == nil {
			if dir.isFolder() {
				err = errors.Join(err, unix.Chmod(dir.name(), w.modes[name]))
			}
			dir.close()
		}
	}
	return err
}
