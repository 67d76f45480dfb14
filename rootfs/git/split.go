package git

import (
	"encoding/binary"
	"slices"
)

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
