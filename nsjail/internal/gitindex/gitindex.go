// Package gitindex reads which files a git repository tracks, without running
// git, which would obey the repository's own configuration. The format is that
// of gitformat-index(5).
package gitindex

import (
	"bufio"
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"slices"
	"strconv"
)

// The sizes of an object's name.
const (
	SHA1   = sha1.Size
	SHA256 = sha256.Size
)

const (
	statBytes    = 40
	extendedFlag = 0x4000
	maxNameBytes = 4096
	// maxIndexBytes is some three million entries.
	maxIndexBytes = 256 << 20
)

// Tracked returns the object names of those paths that the index has. It
// understands versions 2 to 4, and of a damaged index returns what came before
// the damage.
//
// openShared opens the shared part of a split index by its file name, or returns
// nil. Where the repository has none, pass nil for it: entries are sorted, so
// Tracked then reads no further than it must.
func Tracked(index io.Reader, hashBytes int, paths []string, openShared func(name string) io.Reader) map[string]string {
	paths = slices.Sorted(slices.Values(paths))
	tracked := map[string]string{}
	own := newReader(index, hashBytes)
	var replacements []string
	for rest := paths; (len(rest) > 0 || openShared != nil) && own.next(); {
		if len(own.name) == 0 {
			replacements = append(replacements, own.object())
		} else if own.seek(&rest) {
			tracked[rest[0]] = own.object()
		}
	}
	if openShared != nil {
		if split, found := own.findLink(); found {
			split.addShared(tracked, newReader(openShared(split.file), hashBytes), paths, replacements)
		}
	}
	return tracked
}

// A reader steps through an index's entries, and allocates nothing for each.
type reader struct {
	in            *bufio.Reader
	version, left uint32
	damaged       bool
	// fixed and name are the current entry's fixed-size part and path.
	fixed, name []byte
}

func newReader(index io.Reader, hashBytes int) *reader {
	if index == nil {
		return &reader{damaged: true}
	}
	r := &reader{in: bufio.NewReaderSize(io.LimitReader(index, maxIndexBytes), 64<<10), fixed: make([]byte, statBytes+hashBytes+2)}
	var header [12]byte
	_, err := io.ReadFull(r.in, header[:])
	r.version, r.left = binary.BigEndian.Uint32(header[4:]), binary.BigEndian.Uint32(header[8:])
	r.damaged = err != nil || string(header[:4]) != "DIRC" || r.version < 2 || r.version > 4
	return r
}

func (r *reader) object() string { return string(r.fixed[statBytes : len(r.fixed)-2]) }

// seek drops the sorted paths that come before the current entry, and reports whether the next is its own.
func (r *reader) seek(paths *[]string) bool {
	for len(*paths) > 0 && (*paths)[0] < string(r.name) {
		*paths = (*paths)[1:]
	}
	return len(*paths) > 0 && (*paths)[0] == string(r.name)
}

func (r *reader) next() bool {
	if r.damaged || r.left == 0 {
		return false
	}
	r.left--
	r.damaged = !r.readEntry()
	return !r.damaged
}

func (r *reader) readEntry() bool {
	if _, err := io.ReadFull(r.in, r.fixed); err != nil {
		return false
	}
	size := len(r.fixed)
	if binary.BigEndian.Uint16(r.fixed[size-2:])&extendedFlag != 0 {
		skipped, _ := r.in.Discard(2)
		size += skipped
	}
	kept := 0
	if r.version == 4 { // a name is the previous one, less some bytes, plus an ending
		if kept = len(r.name) - readOffset(r.in); kept < 0 {
			return false
		}
	}
	ending, err := r.in.ReadSlice(0)
	if err != nil {
		return false
	}
	r.name = append(r.name[:kept], ending[:len(ending)-1]...)
	if r.version != 4 {
		_, _ = r.in.Discard(-(size + len(ending)) & 7) // the next read meets any error
	}
	return len(r.name) <= maxNameBytes
}

// readOffset reads git's variable-length number. A bad one is larger than any name.
func readOffset(in *bufio.Reader) (value int) {
	for value <= maxNameBytes {
		next, err := in.ReadByte()
		if err != nil {
			break
		}
		if value = value<<7 | int(next&0x7f); next < 0x80 {
			return value
		}
		value++
	}
	return maxNameBytes + 1
}

// Holds reports whether the named object is content, as it stands or as git
// stores a file with Windows line endings.
func Holds(object string, content []byte) bool {
	is := func(text []byte) bool {
		hash := sha1.New()
		if len(object) == SHA256 {
			hash = sha256.New()
		}
		hash.Write([]byte("blob " + strconv.Itoa(len(text)) + "\x00"))
		hash.Write(text)
		return object == string(hash.Sum(nil))
	}
	return is(content) || is(bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n")))
}
