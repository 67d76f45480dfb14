package gitindex

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"io"
)

// SharedPrefix begins the name of the shared part of a split index.
const SharedPrefix = "sharedindex."

// maxLinkBytes holds two bitmaps for the largest index that is read.
const maxLinkBytes = 4 << 20

// A link says how a split index differs from its shared part. The bitmaps count that part's entries.
type link struct {
	file              string
	deleted, replaced bitmap
}

// findLink reads the extensions, which follow the last entry.
func (r *reader) findLink() (l link, found bool) {
	for in := io.MultiReader(bytes.NewReader(r.rest), r.in); !r.damaged; {
		var header [8]byte
		if _, err := io.ReadFull(in, header[:]); err != nil {
			break
		}
		size := int64(binary.BigEndian.Uint32(header[4:]))
		if string(header[:4]) != "link" {
			_, _ = io.CopyN(io.Discard, in, size) // the next read meets any error
			continue
		}
		data, _ := io.ReadAll(io.LimitReader(in, min(size, maxLinkBytes)))
		if int64(len(data)) != size || len(data) < r.hashBytes {
			break
		}
		l.file = SharedPrefix + hex.EncodeToString(data[:r.hashBytes])
		l.deleted, data = cutBitmap(data[r.hashBytes:])
		l.replaced, _ = cutBitmap(data)
		return l, true
	}
	return l, false
}

// addShared adds the sorted paths that only the shared part has. replacements
// are the objects of the split index's nameless entries, in order.
func (l link) addShared(tracked map[string]string, shared *reader, paths, replacements []string) {
	for used := 0; len(paths) > 0 && shared.next(); {
		deleted, replaced := l.deleted.next(), l.replaced.next()
		if replaced {
			used++
		}
		switch {
		case !shared.seek(&paths), deleted, tracked[paths[0]] != "":
		case !replaced:
			tracked[paths[0]] = shared.object()
		case used <= len(replacements):
			tracked[paths[0]] = replacements[used-1]
		}
	}
}

// A bitmap yields the bits of an EWAH bitmap in turn. That is a series of
// markers, each of which gives a run of equal words and counts the literal words after it.
type bitmap struct {
	words         []byte
	run, literals uint64
	runWord, word uint64
	bitsLeft      int
}

// cutBitmap takes a count of bits, a count of words, the words and a position from data.
func cutBitmap(data []byte) (b bitmap, rest []byte) {
	if len(data) < 12 {
		return b, nil
	}
	size := 8 * uint64(binary.BigEndian.Uint32(data[4:]))
	if size > uint64(len(data)-12) {
		return b, nil
	}
	return bitmap{words: data[8 : 8+size]}, data[12+size:]
}

func (b *bitmap) next() bool {
	if b.bitsLeft == 0 {
		b.word, b.bitsLeft = b.nextWord(), 64
	}
	set := b.word&1 == 1
	b.word >>= 1
	b.bitsLeft--
	return set
}

func (b *bitmap) nextWord() uint64 {
	for b.run == 0 {
		if len(b.words) == 0 {
			return 0
		}
		word := binary.BigEndian.Uint64(b.words)
		if b.words = b.words[8:]; b.literals > 0 {
			b.literals--
			return word
		}
		b.runWord, b.run, b.literals = -(word & 1), word>>1&(1<<32-1), word>>33
	}
	b.run--
	return b.runWord
}
