package git

import (
	"bytes"
	"encoding/binary"
	"io"
)

// SameIndex reports whether two indexes stage the same things. Even git status
// rewrites the index, to note each file's inode and owner.
func SameIndex(a, b []byte) bool {
	staged, h := Staged(a)
	return staged != nil && bytes.Equal(staged, stagedWith(b, h))
}

// Staged returns an index less its caches, or nil if it is damaged, so that the
// caller compares it byte for byte. A digest of those bytes is stored with pending
// changes, so their layout must not change. It also returns the hash that the index uses.
func Staged(index []byte) ([]byte, Hash) {
	// Both are tried, since only the repository's config says which.
	if staged := stagedWith(index, SHA1); staged != nil {
		return staged, SHA1
	}
	return stagedWith(index, SHA256), SHA256
}

func stagedWith(index []byte, h Hash) []byte {
	body, _ := cutChecksum(index, h)
	r := newReader(body, h)
	staged := binary.BigEndian.AppendUint32(nil, r.remaining)
	for r.next() {
		staged = append(staged, r.raw[modeAt:modeEnd]...)
		staged = append(staged, r.raw[statBytes:]...)
	}
	for name, data := range r.extensions() {
		if !isOptional(name) {
			staged = binary.BigEndian.AppendUint32(append(staged, name...), uint32(data.N))
			content, _ := io.ReadAll(data) // it is in memory
			staged = append(staged, content...)
		}
	}
	if r.damaged {
		return nil
	}
	return staged
}
