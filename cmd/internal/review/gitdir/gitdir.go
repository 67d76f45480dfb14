// Package gitdir reads a git folder without running git, which would obey the
// repository's config and hooks.
//
// What it reads may have been written by a sandboxed program. It refuses what
// git could read in more than one way, and whatever passes its bounds.
package gitdir

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"regexp"
	"strings"
	"sync"
)

const (
	// maxInMemory bounds a file or object that is read whole, and the names in one listing.
	maxInMemory = 256 << 20
	// maxEntries bounds the paths in an index or tree, and the objects in a pack or walk.
	maxEntries = 4 << 20
)

var (
	errMalformed = errors.New("it is malformed")
	errTooLarge  = fmt.Errorf("it holds more than %d MiB or %d entries", maxInMemory>>20, maxEntries)
)

// Files is a tree of files by absolute path. What is absent gives [fs.ErrNotExist].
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
	if file.Size() > maxInMemory {
		return nil, about(name, errTooLarge)
	}
	content := make([]byte, file.Size())
	_, err = io.ReadFull(io.NewSectionReader(file, 0, file.Size()), content)
	return content, about(name, err)
}

// list takes an absent folder for an empty one, as git does.
func list(files Files, folder string) ([]string, error) {
	names, err := files.List(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, about(folder, err)
}

func about(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}

// A Hash is the function that names a repository's objects. Its value is the size of a name.
type Hash int

// The hashes that git knows.
const (
	SHA1   Hash = sha1.Size
	SHA256 Hash = sha256.Size
)

var sha256Format = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?im)^\s*(\[extensions\]\s*)?objectformat\s*=\s*"?sha256`)
})

// HashIn returns the hash that a repository's config chooses.
func HashIn(config []byte) Hash {
	if sha256Format().Match(config) {
		return SHA256
	}
	return SHA1
}

func (h Hash) new() hash.Hash {
	if h == SHA256 {
		return sha256.New()
	}
	return sha1.New()
}

// Name returns the ID of the object whose content write gives.
func (h Hash) Name(kind string, size int64, write func(io.Writer) error) (ID, error) {
	sum := h.new()
	fmt.Fprintf(sum, "%s %d\x00", kind, size)
	err := write(sum)
	return ID(sum.Sum(nil)), err
}

// NameOf is Name for content that is in memory.
func (h Hash) NameOf(kind string, content []byte) ID {
	id, _ := h.Name(kind, int64(len(content)), func(w io.Writer) error {
		_, err := w.Write(content) // a hash never fails
		return err
	})
	return id
}

func (h Hash) sum(content []byte) []byte {
	sum := h.new()
	sum.Write(content)
	return sum.Sum(nil)
}

// Parse reads an ID in hex. It gives "" for anything else.
func (h Hash) Parse(text string) ID {
	id, err := hex.DecodeString(text)
	if err != nil || len(id) != int(h) {
		return ""
	}
	return ID(id)
}

// An ID is an object's name, in raw bytes.
type ID string

func (id ID) String() string { return hex.EncodeToString([]byte(id)) }

// Short is enough of the name for a person to look the object up.
func (id ID) Short() string { return id[:min(6, len(id))].String() }

// IsZero reports whether the ID names nothing.
func (id ID) IsZero() bool { return strings.Trim(string(id), "\x00") == "" }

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

// varint reads the "offset encoding" of gitformat-pack(5), which indexes and reftables use too.
func (c *cursor) varint() (value int) {
	for range 8 {
		next := c.number(1)
		if value = value<<7 | next&0x7f; next < 0x80 {
			return value
		}
		value++
	}
	c.bad = true
	return 0
}

func appendVarint(to []byte, value int) []byte {
	encoded := []byte{byte(value & 0x7f)}
	for value >>= 7; value > 0; value >>= 7 {
		value--
		encoded = append([]byte{0x80 | byte(value)}, encoded...)
	}
	return append(to, encoded...)
}
