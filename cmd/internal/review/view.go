package review

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/review/gitdir"
	"github.com/jail/jail/rootfs/workspace"
)

// maxBuffered is the largest kept file that a view holds in memory.
const maxBuffered = 4 << 20

// A view is the host's files before the changes, or after some of them. It implements [gitdir.Files].
type view struct {
	*plan
	// applies picks the changes that have been applied in this view. If it is nil, none has.
	applies func(*change) bool
}

func (v view) node(c *change) *workspace.Node {
	if v.applies != nil && !c.skipped && v.applies(c) {
		return c.New
	}
	return c.Old
}

type viewedFile struct {
	*io.SectionReader
	io.Closer
}

var errNotRegular = errors.New("it is not a regular file")

func (v view) Open(name string) (gitdir.File, error) {
	if c := v.at[name]; c != nil {
		switch node := v.node(c); {
		case node == nil:
			return nil, fs.ErrNotExist
		case !node.Is(workspace.File):
			return nil, errNotRegular
		case node.At != nil:
			return v.openKept(c, node)
		}
	}
	file, err := v.host.open(name, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, absentAs(err)
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, errNotRegular
	}
	return viewedFile{io.NewSectionReader(file, 0, info.Size()), file}, nil
}

func absentAs(err error) error {
	if err == unix.ENOTDIR {
		return fs.ErrNotExist
	}
	return err
}

// openKept makes a copy, since kept content is checked against its hash only as it is read from end to end.
func (v view) openKept(c *change, node *workspace.Node) (gitdir.File, error) {
	if node.Size <= maxBuffered {
		var content bytes.Buffer
		err := v.copyNode(&content, c, node)
		return viewedFile{io.NewSectionReader(bytes.NewReader(content.Bytes()), 0, node.Size), io.NopCloser(nil)}, err
	}
	file, err := os.CreateTemp("", "jail-review-")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Remove(file.Name()), v.copyNode(file, c, node)); err != nil {
		file.Close()
		return nil, err
	}
	return viewedFile{io.NewSectionReader(file, 0, node.Size), file}, nil
}

func (v view) List(folder string) ([]string, error) {
	c := v.at[folder]
	if c != nil && !v.node(c).Is(workspace.Folder) {
		return nil, fs.ErrNotExist
	}
	isFolder := map[string]bool{}
	if c == nil || c.Old.Is(workspace.Folder) {
		names, err := v.host.names(folder)
		// An interrupted apply may have removed a folder that the changes still list.
		if err = absentAs(err); err != nil && (c == nil || !errors.Is(err, fs.ErrNotExist)) {
			return nil, err
		}
		for _, name := range names {
			if !strings.HasPrefix(name, temporaryPrefix) {
				isFolder[name] = v.host.isFolder(folder + "/" + name)
			}
		}
	}
	for _, inner := range v.within[folder] {
		if node := v.node(inner); node == nil {
			delete(isFolder, path.Base(inner.path))
		} else {
			isFolder[path.Base(inner.path)] = node.Is(workspace.Folder)
		}
	}
	names := slices.Sorted(maps.Keys(isFolder))
	for i, name := range names {
		if isFolder[name] {
			names[i] += "/"
		}
	}
	return names, nil
}
