package script

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// beginsWithVersion reports whether a program's first instructions hold EntryVersion, as the entry's do.
func beginsWithVersion(program string) bool {
	fd, err := unix.Open(program, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	// Package debug/elf would slow every start. See elf(5) for the offsets.
	const entryAt, segmentsAt, segmentBytes, offsetAt, addressAt, sizeAt = 24, 64, 56, 8, 16, 32
	var head [segmentsAt + 4*segmentBytes]byte
	_, _ = unix.Pread(fd, head[:], 0)
	word := func(at int) uint64 { return binary.NativeEndian.Uint64(head[at:]) }
	for segment := segmentsAt; segment < len(head); segment += segmentBytes {
		if into := word(entryAt) - word(segment+addressAt); into < word(segment+sizeAt) {
			var code [16]byte
			_, _ = unix.Pread(fd, code[:], int64(word(segment+offsetAt)+into))
			return bytes.Contains(code[:], []byte(EntryVersion+"\x00"))
		}
	}
	return false
}
