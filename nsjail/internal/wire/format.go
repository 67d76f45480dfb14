package wire

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A message is its length in four bytes, and then its fields in order, with no
// names, since both ends are the same version. Numbers are varints. A string or
// slice follows its length, and a pointer's target follows a 1. JSON would
// mangle arguments that are not UTF-8, and gob takes too long to start.
const (
	headerBytes     = 4
	maxMessageBytes = 16 << 20
	maxFiles        = 253 // the kernel's SCM_MAX_FD
)

var errMalformed = errors.New("malformed message")

// A Conn is one end of a Unix stream socket that carries structs. A field of
// type *os.File travels as a descriptor. Any number of goroutines may send;
// one may receive.
type Conn struct {
	File    *os.File
	sending sync.Mutex
}

// CloseWrite gives the peer end of file, and leaves its replies readable.
func (c *Conn) CloseWrite() {
	if raw, err := c.File.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) })
	}
}

// A Mode says whether the peer's end of a [Pair] blocks.
type Mode int

const (
	// Blocking is for a peer that should not start Go's poller, or has none.
	Blocking Mode = 0
	// NonBlocking is for a peer that waits in Go's poller, or must never wait.
	NonBlocking Mode = unix.SOCK_NONBLOCK
)

type encoder struct {
	data  []byte
	files []*os.File
}

// A decoder holds what is left of a message.
type decoder struct {
	data  []byte
	files []*os.File
	err   error
}
