// Package script holds system calls as data, for places where Go cannot run:
// a forked child, and a PID 1 that never starts the runtime.
//
// A script is one block of memory with steps and all that they point at. A step
// makes a system call or computes a word, and then goes to one of two steps by
// the result. One loop of assembly for each architecture walks them. The
// methods here only add steps: nothing happens until [Script.Run] walks them in
// this process, or a [Remote] sends them to another.
//
// It is not an API, and may change in any release. Use package nsjail.
package script

import (
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Script is steps in the making.
type Script struct {
	memory []byte
	// base is the address of memory in the process that walks it. In this process
	// it is unknown until Run, which adds it to each of the words in pointers.
	base     uintptr
	pointers []Addr
	// last is the step that leads to the next one added, or 0 if none does.
	last Addr
	// end leads out of the script.
	end     Label
	handler handler
	// failure holds the step that failed and its result, and reasons what each such step means.
	failure Addr
	reasons []reason
	remote  *Remote
	files   []*os.File
	err     error
}

// An Addr is a place in a script's memory. As an argument it is a pointer.
type Addr int

// A Word is a 64-bit variable of a script. As an argument it is the value that it has by then.
type Word struct {
	at     Addr
	ignore uintptr // the bits that read as 0
}

// A Struct is an argument that points at 64-bit fields, each an argument itself.
type Struct []any

// A step is laid out for the assembly.
type step struct {
	// trap is the number of a system call, or compute.
	trap   uintptr
	args   [6]uintptr
	result uintptr
	// If low <= result <= low+span, in arithmetic that wraps, the loop goes to taken
	// and notes this step in its from. Otherwise it goes to next. 0 ends the walk.
	low, span, taken, next, from uintptr
}

// compute stands for *args[4] = (*args[0] & args[1]) * args[2] + args[3].
const compute = ^uintptr(0)

const (
	wordBytes = 8
	firstStep = wordBytes
	argsAt    = unsafe.Offsetof(step{}.args)
	resultAt  = unsafe.Offsetof(step{}.result)
	takenAt   = unsafe.Offsetof(step{}.taken)
	nextAt    = unsafe.Offsetof(step{}.next)
	fromAt    = unsafe.Offsetof(step{}.from)
)

// These are the offsets of fields in a struct stat, whose layout depends on the architecture.
const (
	StatDevice = unsafe.Offsetof(unix.Stat_t{}.Dev)
	StatInode  = unsafe.Offsetof(unix.Stat_t{}.Ino)
	StatMode   = unsafe.Offsetof(unix.Stat_t{}.Mode)
	StatOwner  = unsafe.Offsetof(unix.Stat_t{}.Uid) // of 32 bits
)

// A process that starts at the loop with no step maps maxBytes at remoteBase,
// reads bootBytes there from its standard input, and walks them from bootStep.
const (
	// remoteBase suits 39-bit addresses. It is not at a huge page's start, since clearing one would be slow.
	remoteBase = 1<<36 + 1<<16
	maxBytes   = 128 << 20
	bootBytes  = 8 << 10
	bootStep   = remoteBase + firstStep
)

// LoopCode is the loop, which is shorter than this and names no symbol. Copied into
// a program of its own, it is the process of a [Remote].
var LoopCode *[256]byte

// Messages have a header of two words. To the process they are the address and size of
// a piece, which follows. From it they are the number and size of a reply, which follows.
const (
	headerBytes = 2 * wordBytes
	maxFiles    = 253 // the kernel's SCM_MAX_FD
	// The offsets of msg_controllen and msg_flags in struct msghdr.
	controlLengthAt, flagsAt = 40, 48
)

// ExitFailed is the status of a process whose script has failed, or who got none.
const ExitFailed = 125

// A Socket carries bytes with descriptors. ReceiveRaw fills data, or fails.
type Socket interface {
	SendRaw(data []byte, files []*os.File) error
	ReceiveRaw(data []byte) ([]*os.File, error)
}

// A Remote is a script that another process walks. It is sent in pieces, and a
// piece may use the words and labels of those before it. Unless it is
// given another handler, the process reports a failure and walks nothing more.
type Remote struct {
	Script
	// The Mutex is for a caller that adds pieces in one goroutine while another is in Receive, which takes it itself.
	sync.Mutex
	// Next is where the process waits for a piece. A socket that has closed or failed leads to the label whose Addr is in AtEnd.
	Next  Label
	AtEnd Word

	socket          Socket
	fd              int
	message, rights Addr
	replies         []*Reply
	// piece is the one in the making, and sent the one before.
	piece, sent extent
}

// An extent is how long a script's lists were when a piece began.
type extent struct{ memory, reasons, replies int }

// A Reply is a message that the process sends.
type Reply struct {
	words, files []Word
	// Files are the descriptors that came with it, with nil for each whose word was 0 or an error.
	Files []*os.File
}
