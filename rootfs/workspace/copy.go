package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sys/unix"
)

// Copy makes the sandbox's version, owned by uid and gid. The hash is that of
// a file's content, or of a folder's names, modes and contents. A skipped file
// that is in filtered, by its relative path, is made with that text in place of its own.
func (t *Tree) Copy(uid, gid int, filtered map[string]string) (hash string, skipped []string, err error) {
	source, err := onHost(t.Source)
	if err != nil {
		return "", nil, err
	}
	defer source.close()
	t.copied, t.copiedNames = map[Text]*Node{}, map[string][]string{}
	c := &copier{Tree: t, owner: owner{uid, gid}, filtered: filtered}
	if err := c.inFolder(int(t.Base.Fd()), t.Path, func(dir int, name string) error { return c.copy(source, dir, name, "") }); err != nil {
		return "", nil, err
	}
	if top := t.copied[""]; top.Is(File) {
		return top.SHA256, nil, nil
	}
	sum := sha256.Sum256(c.listing)
	return hex.EncodeToString(sum[:]), c.omitted.list(), nil
}

type copier struct {
	*Tree
	owner
	filtered map[string]string
	listing  []byte
	omitted  omissions
}

func (c *copier) copy(from *entry, dir int, name, path string) error {
	node, err := from.node()
	if err != nil {
		return c.failed(path, err)
	}
	c.copied[Text(path)] = node
	switch node.Type {
	case File:
		err = c.failed(path, c.copyFile(from, dir, name, node))
	case Link:
		err = c.failed(path, c.do(func() error { return unix.Symlinkat(string(node.Target), dir, name) }))
	case Folder:
		err = c.copyFolder(from, dir, name, path)
	}
	if err != nil {
		return err
	}
	c.listing = fmt.Appendf(c.listing, "%s\x00%s %o %s%s\x00", path, node.Type, node.Mode, node.SHA256, node.Target)
	if node.Type != Link {
		if err := unix.Fchmodat(dir, name, node.Mode, 0); err != nil {
			return c.failed(path, err)
		}
	}
	// Build tools decide by these.
	return c.failed(path, unix.UtimesNanoAt(dir, name, []unix.Timespec{from.stat.Atim, from.stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW))
}

// copyFile makes a file that only its owner can read. The caller gives it its mode afterwards.
func (c *copier) copyFile(from *entry, dir int, name string, node *Node) error {
	return c.writeFile(dir, name, 0o600|node.Mode&0o111, func(to io.Writer) (err error) {
		node.SHA256, node.Size, err = from.copyTo(to)
		return err
	})
}

// Altered reports whether the sandbox has a file at a relative path that no longer holds text.
func (t *Tree) Altered(path, text string) bool {
	now, err := beneath(int(t.Base.Fd()), join(t.Path, path))
	if err != nil {
		return false
	}
	defer now.close()
	if now.kind() != File || now.stat.Size != int64(len(text)) {
		return true
	}
	var content strings.Builder
	_, _, err = now.copyTo(&content)
	return err != nil || content.String() != text
}

func (c *copier) copyFolder(from *entry, dir int, name, path string) error {
	names, err := from.names()
	if err != nil {
		return c.failed(path, err)
	}
	to, err := c.folder(dir, name)
	if err != nil {
		return c.failed(path, err)
	}
	defer to.close()
	for _, name := range names {
		inner := join(path, name)
		if text, found := c.filtered[inner]; found {
			if err := c.writeFile(to.fd, name, 0o600, writeText(text)); err != nil {
				return c.failed(inner, err)
			}
		}
		if c.Skip[inner] {
			continue
		} else if tooDeep(inner) {
			return c.failed(inner, errTooDeep)
		}
		child, err := beneath(from.fd, name)
		if err != nil {
			return c.failed(inner, err)
		}
		if child.kind() == Special {
			c.omitted.add(join(c.Source, inner), errSpecial)
		} else {
			c.copiedNames[path] = append(c.copiedNames[path], name)
			err = c.copy(child, to.fd, name, inner)
		}
		child.close()
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) failed(path string, err error) error {
	return PathError("copy", join(c.Source, path), err)
}
