package workspace

import (
	"bytes"
	"encoding/binary"
	"strings"
)

// maxIndex bounds the git index files that are compared by meaning.
const maxIndex = 64 << 20

// isIndex reports whether a host path looks like a git index.
func isIndex(path string) bool {
	return strings.HasSuffix(path, "/index") && strings.Contains(path, ".git/")
}

// SameIndex reports whether two git index files stage the same things. Even
// git status rewrites the index, to note each file's inode and owner.
func SameIndex(a, b []byte) bool {
	for _, hashSize := range []int{20, 32} {
		if staged := stagedIn(a, hashSize); staged != nil {
			return bytes.Equal(staged, stagedIn(b, hashSize))
		}
	}
	return false
}

// stagedIn returns an index less its caches, or nil if it is malformed.
func stagedIn(index []byte, hashSize int) []byte {
	const header, statSize, modeAt, extended = 12, 40, 24, 0x40
	if len(index) < header+hashSize || string(index[:4]) != "DIRC" {
		return nil
	}
	version, count := binary.BigEndian.Uint32(index[4:]), binary.BigEndian.Uint32(index[8:])
	staged, rest := bytes.Clone(index[8:header]), index[header:len(index)-hashSize]
	for range count {
		nameAt := statSize + hashSize + 2
		if len(rest) > nameAt && rest[nameAt-2]&extended != 0 {
			nameAt += 2
		}
		// Version 4 starts a name with a number, which may be a zero byte.
		for more := version == 4; more && nameAt < len(rest); nameAt++ {
			more = rest[nameAt]&0x80 != 0
		}
		if nameAt >= len(rest) {
			return nil
		}
		length := bytes.IndexByte(rest[nameAt:], 0)
		end := nameAt + length + 1
		if version != 4 {
			end = (end + 7) &^ 7
		}
		if length < 0 || end > len(rest) {
			return nil
		}
		staged, rest = append(append(staged, rest[modeAt:modeAt+4]...), rest[statSize:end]...), rest[end:]
	}
	for len(rest) > 0 {
		if len(rest) < 8 || int64(binary.BigEndian.Uint32(rest[4:])) > int64(len(rest)-8) {
			return nil
		}
		end := 8 + int(binary.BigEndian.Uint32(rest[4:]))
		if rest[0] < 'A' || rest[0] > 'Z' { // git may ignore the others
			staged = append(staged, rest[:end]...)
		}
		rest = rest[end:]
	}
	return staged
}

// onlyRefreshed reports whether a change to a git index is to its caches alone.
func onlyRefreshed(before *Node, host, now *entry) bool {
	if host == nil || host.kind() != File || max(host.stat.Size, now.stat.Size) > maxIndex {
		return false
	}
	var was, is bytes.Buffer
	sum, _, _ := host.copyTo(&was)
	_, _, _ = now.copyTo(&is) // part of an index is malformed
	return (before.SHA256 == "" || before.SHA256 == sum) && SameIndex(was.Bytes(), is.Bytes())
}
