package git

import (
	"bytes"
	"encoding/binary"
	"io"
	"iter"
	"slices"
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

// SharedPrefix begins the name of the shared part of a split index.
const SharedPrefix = "sharedindex."

const linkExtension = "link"

// A link is the extension that says how a split index differs from its shared
// part. Each bitmap has a bit for each entry of that part.
type link struct {
	shared            ID
	deleted, replaced bitmap
}

func parseLink(data []byte, h Hash) (l link, ok bool) {
	if len(data) < int(h) {
		return l, false
	}
	l.shared, data = ID(data[:h]), data[h:]
	if len(data) > 0 {
		l.deleted, data = cutBitmap(data)
		l.replaced, _ = cutBitmap(data)
	}
	return l, true
}

func (l link) sharedName() string { return SharedPrefix + l.shared.String() }

// A bitmap yields the bits of an EWAH bitmap in turn, and zeros after its end. EWAH is a
// series of markers, each of which gives a run of equal words and counts the literal words after it.
type bitmap struct {
	words         []byte
	truncated     bool
	run, literals uint64
	runWord, word uint64
	bitsInWord    int
}

// cutBitmap takes a count of bits, a count of words, the words and a position from data.
func cutBitmap(data []byte) (b bitmap, rest []byte) {
	if len(data) < 12 {
		return bitmap{truncated: true}, nil
	}
	size := 8 * uint64(binary.BigEndian.Uint32(data[4:]))
	if size > uint64(len(data)-12) {
		return bitmap{truncated: true}, nil
	}
	return bitmap{words: data[8 : 8+size]}, data[12+size:]
}

func (b *bitmap) next() bool {
	if b.bitsInWord == 0 {
		b.word, _ = b.nextWord()
		b.bitsInWord = 64
	}
	set := b.word&1 == 1
	b.word >>= 1
	b.bitsInWord--
	return set
}

func (b *bitmap) nextWord() (word uint64, found bool) {
	for b.run == 0 {
		if len(b.words) == 0 {
			return 0, false
		}
		word, b.words = binary.BigEndian.Uint64(b.words), b.words[8:]
		if b.literals > 0 {
			b.literals--
			return word, true
		}
		b.runWord, b.run, b.literals = -(word & 1), word>>1&(1<<32-1), word>>33
	}
	b.run--
	return b.runWord, true
}

// all returns the first count bits, and reports whether the bitmap is whole and ends with them.
func (b *bitmap) all(count int) (bits []bool, ok bool) {
	bits = make([]bool, count/64*64+64)
	for i := range bits {
		bits[i] = b.next()
	}
	_, more := b.nextWord()
	return bits[:count], !more && !b.truncated && b.literals == 0 && !slices.Contains(bits[count:], true)
}
