package script

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// A Go program that is linked with -ldflags '-E jail_entry' starts in this package's assembly.
// Given these two arguments, it becomes the process of a [Remote] and never starts
// its runtime. Given any others, it starts as usual.
const (
	EntryName = "jail-init"
	// EntryVersion changes whenever the layout of a step or of the boot does.
	EntryVersion = "steps-1"
)

// The first eight bytes of each, for the assembly.
const (
	nameWord    = 'j' | 'a'<<8 | 'i'<<16 | 'l'<<24 | '-'<<32 | 'i'<<40 | 'n'<<48 | 'i'<<56 //nolint:unused // the linter does not read assembly
	versionWord = 's' | 't'<<8 | 'e'<<16 | 'p'<<24 | 's'<<32 | '-'<<40 | '1'<<48           //nolint:unused // likewise
)

// Before it starts the runtime, the entry lets the process's timers be late by timerSlack
// nanoseconds; see PR_SET_TIMERSLACK(2const). The runtime's monitor thread would otherwise
// wake every 20 microseconds throughout a short run, and only that thread could change it.
const (
	timerSlack                   = 1_000_000
	getTimerSlack, setTimerSlack = unix.PR_GET_TIMERSLACK, unix.PR_SET_TIMERSLACK
)

// callerTimerSlack is what the entry found, or 0 in a program without one.
var callerTimerSlack int

// RestoreTimerSlack adds the step by which a child gets the slack that this process started with.
func (s *Script) RestoreTimerSlack() {
	if callerTimerSlack > 0 {
		s.Try(unix.SYS_PRCTL, setTimerSlack, callerTimerSlack)
	}
}

// HasEntry reports whether a program was linked in that way, by this version:
// its first instructions then hold EntryVersion.
func HasEntry(program string) bool {
	if program == "/proc/self/exe" && callerTimerSlack != 0 {
		return true
	}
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

// LoopCode is the loop, which is shorter than this and names no symbol. Copied into
// a program of its own, it is the process of a [Remote].
var LoopCode *[256]byte
