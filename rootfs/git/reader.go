package git

import (
	"bytes"
	"encoding/binary"
	"io"
	"iter"
)

// The layout of an index is in gitformat-index(5).
const (
	signature   = "DIRC"
	headerBytes = 12
	// An entry starts with the result of stat(2), which has the mode in its middle.
	modeAt, modeEnd, statBytes = 24, 28, 40
	extendedFlag               = 0x4000
)

// maxStreamedName bounds a name where the index is not in memory, so that an entry always fits the buffer.
const maxStreamedName = 4096

// A reader steps through an index's entries, and then its extensions. It parses
// entries in place, since copying those of a large index would double the time to start a run.
type reader struct {
	hash               Hash
	version, remaining uint32
	damaged            bool

	// unread is what follows the current entry. If buffer is set, it is refilled from in.
	unread, buffer []byte
	in             io.Reader
	maxName        int

	// raw is the current entry as it is stored, and name is its whole path.
	raw, name []byte
	flags     int
}

// newReader reads an index that is in memory, less its checksum.
func newReader(body []byte, h Hash) *reader {
	r := &reader{hash: h, unread: body, in: bytes.NewReader(nil), maxName: len(body)}
	r.readHeader()
	return r
}

// newStreamReader takes a nil index for a damaged one.
func newStreamReader(index io.Reader, h Hash) *reader {
	if index == nil {
		return &reader{damaged: true}
	}
	r := &reader{hash: h, buffer: make([]byte, 64<<10), in: io.LimitReader(index, MaxInMemory), maxName: maxStreamedName}
	r.readHeader()
	return r
}

func (r *reader) readHeader() {
	r.fill()
	if len(r.unread) >= headerBytes && bytes.HasPrefix(r.unread, []byte(signature)) {
		r.version, r.remaining = binary.BigEndian.Uint32(r.unread[4:]), binary.BigEndian.Uint32(r.unread[8:])
		r.unread = r.unread[headerBytes:]
	}
	r.damaged = r.version < 2 || r.version > 4
}

// fill leaves a whole entry in unread, if the index has one.
func (r *reader) fill() {
	if r.buffer != nil && len(r.unread) < 2*maxStreamedName {
		kept := copy(r.buffer, r.unread)
		n, _ := io.ReadFull(r.in, r.buffer[kept:]) // an entry that is cut short is damage
		r.unread = r.buffer[:kept+n]
	}
}

// next moves to the next entry. It reports false after the last, and at damage.
func (r *reader) next() bool {
	if r.damaged || r.remaining == 0 {
		return false
	}
	r.remaining--
	r.damaged = !r.readEntry()
	return !r.damaged
}

func (r *reader) readEntry() bool {
	r.fill()
	data, size := r.unread, statBytes+int(r.hash)+2
	if len(data) < size+2 {
		return false
	}
	r.flags = int(binary.BigEndian.Uint16(data[size-2:]))
	if r.flags&extendedFlag != 0 {
		r.flags |= int(binary.BigEndian.Uint16(data[size:])) << 16
		size += 2
	}
	kept := 0
	if r.version == 4 { // a name is the previous one, less some bytes, plus a suffix
		dropped, length := Varint(data[size:])
		if length == 0 {
			return false
		}
		kept, size = len(r.name)-dropped, size+length
	}
	suffix, _, ended := bytes.Cut(data[size:], []byte{0})
	size += len(suffix) + 1
	if r.version != 4 {
		size += -size & 7 // padding
	}
	if !ended || size > len(data) || kept < 0 || kept+len(suffix) > r.maxName {
		return false
	}
	r.name = append(r.name[:kept], suffix...)
	r.raw, r.unread = data[:size], data[size:]
	return true
}

func (r *reader) id() ID { return ID(r.raw[statBytes : statBytes+int(r.hash)]) }

// extensions yields the name and data of each extension. It must follow the last entry.
func (r *reader) extensions() iter.Seq2[string, *io.LimitedReader] {
	return func(yield func(string, *io.LimitedReader) bool) {
		in := io.MultiReader(bytes.NewReader(r.unread), r.in)
		for !r.damaged {
			var header [8]byte
			if _, err := io.ReadFull(in, header[:]); err != nil {
				r.damaged = err != io.EOF
				return
			}
			data := &io.LimitedReader{R: in, N: int64(binary.BigEndian.Uint32(header[4:]))}
			if !yield(string(header[:4]), data) {
				return
			}
			_, _ = io.Copy(io.Discard, data) // a failure leaves N above zero
			r.damaged = data.N > 0
		}
	}
}

// isOptional reports whether git may ignore an extension, as it may a cache.
func isOptional(extension string) bool { return 'A' <= extension[0] && extension[0] <= 'Z' }

// Varint reads the "offset encoding" of gitformat-pack(5), which indexes and
// reftables use too. The length is 0 if it is cut short, or longer than 8 bytes.
func Varint(data []byte) (value, length int) {
	for i, next := range data[:min(len(data), 8)] {
		value = value<<7 | int(next&0x7f)
		if next < 0x80 {
			return value, i + 1
		}
		value++
	}
	return 0, 0
}
