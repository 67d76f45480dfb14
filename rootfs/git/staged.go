package git

import (
	"bytes"
	"encoding/binary"
	"io"
)

// SameIndex reports whether two indexes stage the same things. Even git status
// rewrites the index, to note each file's inode and owner.
func SameIndex(a, b []byte) bool {
	staged, h := stagedAndHash(a)
	return staged != nil && bytes.Equal(staged, stagedWith(b, h))
}

// Staged returns an index less its caches, or nil if it is damaged, so that the
// caller compares it byte for byte. A hash of the result is stored with pending
// changes, so its layout must not change.
func Staged(index []byte) []byte {
	staged, _ := stagedAndHash(index)
	return staged
}

// stagedAndHash tries both hashes, since only the repository's config says which an index uses.
func stagedAndHash(index []byte) ([]byte, Hash) {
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
