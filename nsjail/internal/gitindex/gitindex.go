// Package gitindex reads which files a git repository tracks, without running
// git, which would obey the repository's own configuration.
package gitindex

import (
	"bufio"
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"strconv"
	"strings"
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
)

// Tracked returns the object names of the entries at or beneath name, by path.
// Entries are sorted, so it reads no further than it must. It understands
// versions 2 to 4, and of a damaged index returns what came before the damage.
func Tracked(index io.Reader, hashBytes int, name string) map[string]string {
	in := bufio.NewReaderSize(index, maxNameBytes)
	var header struct {
		Magic          [4]byte
		Version, Count uint32
	}
	if binary.Read(in, binary.BigEndian, &header) != nil || string(header.Magic[:]) != "DIRC" || header.Version < 2 || header.Version > 4 {
		return nil
	}
	tracked := map[string]string{}
	fixed := make([]byte, statBytes+hashBytes+2)
	var current string
	for range header.Count {
		var ok bool
		if current, ok = readEntry(in, header.Version, fixed, current); !ok || current >= name+"0" { // '0' follows '/'
			break
		}
		if current == name || strings.HasPrefix(current, name+"/") {
			tracked[current] = string(fixed[statBytes : statBytes+hashBytes])
		}
	}
	return tracked
}

// readEntry fills fixed with an entry's fixed-size part, and returns its name.
func readEntry(in *bufio.Reader, version uint32, fixed []byte, previous string) (name string, ok bool) {
	if _, err := io.ReadFull(in, fixed); err != nil {
		return "", false
	}
	size := len(fixed)
	if binary.BigEndian.Uint16(fixed[size-2:])&extendedFlag != 0 {
		skipped, _ := in.Discard(2)
		size += skipped
	}
	if version == 4 { // a name is the previous one, less some bytes, plus an ending
		dropped := readOffset(in)
		if dropped > len(previous) {
			return "", false
		}
		name = previous[:len(previous)-dropped]
	}
	ending, err := in.ReadSlice(0)
	if err != nil {
		return "", false
	}
	name += string(ending[:len(ending)-1])
	if version != 4 {
		_, _ = in.Discard(-(size + len(ending)) & 7) // the next read meets any error
	}
	return name, len(name) <= maxNameBytes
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
	for _, text := range [][]byte{content, bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n"))} {
		blob := append([]byte("blob "+strconv.Itoa(len(text))+"\x00"), text...)
		if short, long := sha1.Sum(blob), sha256.Sum256(blob); object == string(short[:]) || object == string(long[:]) {
			return true
		}
	}
	return false
}
