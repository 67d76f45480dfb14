package git

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"strings"
)

// A Hash is the function that names a repository's objects. Its value is the size of a name.
type Hash int

const (
	SHA1   Hash = sha1.Size
	SHA256 Hash = sha256.Size
)

func (h Hash) New() hash.Hash {
	if h == SHA256 {
		return sha256.New()
	}
	return sha1.New()
}

// Name returns the ID of the object whose content write gives.
func (h Hash) Name(kind string, size int64, write func(io.Writer) error) (ID, error) {
	sum := h.New()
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
	sum := h.New()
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

func (id ID) IsZero() bool { return strings.Trim(string(id), "\x00") == "" }

// IsBlob reports whether the ID names content, as it stands or as git stores a file with Windows line endings.
func (id ID) IsBlob(content []byte) bool {
	h := Hash(len(id))
	return h.NameOf("blob", content) == id || h.NameOf("blob", bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n"))) == id
}
