// Package gitdir reads a git folder without running git, which would obey the
// repository's config and hooks.
//
// What it reads may have been written by a sandboxed program. It refuses what
// git could read in more than one way, and whatever passes its bounds.
package gitdir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"

	"github.com/jail/jail/rootfs/git"
)

// Files is a tree of files by absolute path. An absent file gives [fs.ErrNotExist], and an absent folder is empty, as it is for git.
type Files interface {
	Open(name string) (File, error)
	// List gives the names in a folder, sorted. A folder's name ends in a slash.
	List(folder string) ([]string, error)
}

// A File is an open regular file.
type File interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

// ReadFile reads a whole file. One that is absent is nil, and no error.
func ReadFile(files Files, name string) ([]byte, error) {
	file, err := files.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, about(name, err)
	}
	defer file.Close()
	if file.Size() > git.MaxInMemory {
		return nil, about(name, git.ErrTooLarge)
	}
	content := make([]byte, file.Size())
	_, err = io.ReadFull(io.NewSectionReader(file, 0, file.Size()), content)
	return content, about(name, err)
}

// ReadIndex reads the index of a git folder, with the shared part if it is split. An absent one is empty.
func ReadIndex(files Files, dir string, h git.Hash) (*git.Index, error) {
	content, err := ReadFile(files, dir+"/index")
	if content == nil || err != nil {
		return &git.Index{}, err
	}
	index, err := git.ParseIndex(content, h, func(name string) ([]byte, error) { return ReadFile(files, dir+"/"+name) })
	return index, about(dir+"/index", err)
}

func about(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}

// HashIn returns the hash that a repository's config chooses.
func HashIn(config []byte) git.Hash {
	if regexp.MustCompile(`(?im)^\s*(\[extensions\]\s*)?objectformat\s*=\s*"?sha256`).Match(config) {
		return git.SHA256
	}
	return git.SHA1
}

// A cursor reads big-endian fields. Past the end it gives zeros, and is marked bad.
type cursor struct {
	rest []byte
	bad  bool
}

func (c *cursor) take(n int) []byte {
	if n < 0 || n > len(c.rest) {
		c.rest, c.bad = nil, true
		return nil
	}
	taken := c.rest[:n]
	c.rest = c.rest[n:]
	return taken
}

func (c *cursor) number(size int) int {
	var padded [8]byte
	copy(padded[8-size:], c.take(size))
	return int(binary.BigEndian.Uint64(padded[:]))
}

// until returns what comes before a delimiter, and passes that too.
func (c *cursor) until(delimiter byte) []byte {
	taken := c.take(bytes.IndexByte(c.rest, delimiter))
	c.take(1)
	return taken
}

func (c *cursor) varint() int {
	value, length := git.Varint(c.rest)
	c.bad = c.bad || length == 0
	c.take(length)
	return value
}
