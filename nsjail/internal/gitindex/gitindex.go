// Package gitindex reads which files a git repository tracks, without running
// git, which would obey the repository's own configuration. The format is that
// of gitformat-index(5).
package gitindex

import (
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

// A reader steps through an index's entries. It parses them where they lie in
// its buffer, since a large index would otherwise double the time to start.
type reader struct {
	in            io.Reader
	buffer, rest  []byte
	hashBytes     int
	version, left uint32
	damaged       bool
	// hash and name are the current entry's.
	hash, name []byte
}

func newReader(index io.Reader, hashBytes int) *reader {
	if index == nil {
		return &reader{damaged: true}
	}
	r := &reader{in: io.LimitReader(index, maxIndexBytes), buffer: make([]byte, 64<<10), hashBytes: hashBytes}
	if r.fill(); len(r.rest) < 12 || string(r.rest[:4]) != "DIRC" {
		return &reader{damaged: true}
	}
	r.version, r.left, r.rest = binary.BigEndian.Uint32(r.rest[4:]), binary.BigEndian.Uint32(r.rest[8:]), r.rest[12:]
	r.damaged = r.version < 2 || r.version > 4
	return r
}

// fill leaves a whole entry in rest, if the index has one.
func (r *reader) fill() {
	if len(r.rest) < 2*maxNameBytes {
		kept := copy(r.buffer, r.rest)
		n, _ := io.ReadFull(r.in, r.buffer[kept:]) // an entry that is cut short is damage
		r.rest = r.buffer[:kept+n]
	}
}

func (r *reader) object() string { return string(r.hash) }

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
	r.fill()
	entry, size := r.rest, statBytes+r.hashBytes+2
	if len(entry) < size+2 {
		return false
	}
	r.hash = entry[statBytes : size-2]
	if binary.BigEndian.Uint16(entry[size-2:])&extendedFlag != 0 {
		size += 2
	}
	kept := 0
	if r.version == 4 { // a name is the previous one, less some bytes, plus an ending
		dropped, length := readOffset(entry[size:])
		kept, size = len(r.name)-dropped, size+length
	}
	ending := bytes.IndexByte(entry[size:], 0)
	if kept < 0 || ending < 0 || kept+ending > maxNameBytes {
		return false
	}
	r.name = append(r.name[:kept], entry[size:size+ending]...)
	if size += ending + 1; r.version != 4 {
		size += -size & 7
	}
	r.rest = entry[min(size, len(entry)):]
	return true
}

// readOffset reads git's variable-length number. A bad one is larger than any name.
func readOffset(data []byte) (value, length int) {
	for length < len(data) && value <= maxNameBytes {
		next := data[length]
		length++
		if value = value<<7 | int(next&0x7f); next < 0x80 {
			return value, length
		}
		value++
	}
	return maxNameBytes + 1, length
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
