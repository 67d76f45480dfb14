package wire

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	headerBytes     = 4
	maxMessageBytes = 16 << 20
	maxFiles        = 253 // the kernel's SCM_MAX_FD
)

// A Conn is one end of a Unix stream socket that carries structs. A field of
// type *os.File travels as a descriptor. Any number of goroutines may send;
// one may receive.
type Conn struct {
	File    *os.File
	sending sync.Mutex
}

// A Mode says whether a socket blocks.
type Mode int

// The modes of a peer's end.
const (
	// Blocking is for a peer that should not start Go's poller, or has none.
	Blocking Mode = 0
	// NonBlocking is for a peer that waits in Go's poller, or must never wait.
	NonBlocking Mode = unix.SOCK_NONBLOCK
)

// Pair returns the two ends of a new socket. Ours waits in Go's poller, so
// deadlines and Close interrupt it. peer names the other side in errors.
func Pair(peer string, mode Mode) (ours *Conn, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|int(mode), 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("create a socket for "+peer, err)
	}
	_ = unix.SetNonblock(fds[0], true)
	return &Conn{File: os.NewFile(uintptr(fds[0]), peer)}, os.NewFile(uintptr(fds[1]), peer), nil
}

// Close closes this end.
func (c *Conn) Close() error { return c.File.Close() }

// CloseWrite gives the peer end of file, and leaves its replies readable.
func (c *Conn) CloseWrite() {
	if raw, err := c.File.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) })
	}
}

// PeerGone reports whether a Send failed only because the other end has closed.
func PeerGone(err error) bool { return errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) }

// Send writes the struct that message points at.
func (c *Conn) Send(message any) error {
	e := encode(message)
	if len(e.data) > maxMessageBytes || len(e.files) > maxFiles {
		return fmt.Errorf("the plan is too large (the limits are %d MiB and %d open files)", maxMessageBytes>>20, maxFiles)
	}
	var rights []byte
	if len(e.files) > 0 {
		fds := make([]int, len(e.files))
		for i, file := range e.files {
			fds[i] = int(file.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	defer runtime.KeepAlive(e.files)

	c.sending.Lock()
	defer c.sending.Unlock()
	for rest := e.data; len(rest) > 0; rights = nil {
		n, err := c.transfer(true, func(fd int) (int, error) {
			return unix.SendmsgN(fd, rest, rights, nil, unix.MSG_NOSIGNAL)
		})
		if err != nil {
			return err
		}
		rest = rest[n:]
	}
	return nil
}

// Receive fills the struct that message points at. It returns io.EOF once the
// other end has closed.
func (c *Conn) Receive(message any) error {
	var d decoder
	defer func() { CloseAll(d.files...) }()
	header := make([]byte, headerBytes)
	rights := make([]byte, unix.CmsgSpace(4*maxFiles))
	n, err := c.transfer(false, func(fd int) (n int, err error) {
		var size int
		if n, size, _, _, err = unix.Recvmsg(fd, header, rights, unix.MSG_CMSG_CLOEXEC); err == nil {
			d.files = receivedFiles(rights[:size])
		}
		return n, err
	})
	if err == unix.ECONNRESET || (err == nil && n == 0) {
		return io.EOF
	}
	if err != nil {
		return err
	}
	return d.read(c.File, header[:n], maxMessageBytes, message)
}

// transfer makes one socket call, waiting in Go's poller if it would block.
func (c *Conn) transfer(sending bool, call func(fd int) (int, error)) (n int, err error) {
	raw, err := c.File.SyscallConn()
	if err != nil {
		return 0, err
	}
	wait := raw.Read
	if sending {
		wait = raw.Write
	}
	if waitErr := wait(func(fd uintptr) bool {
		for {
			if n, err = call(int(fd)); err != unix.EINTR {
				return err != unix.EAGAIN
			}
		}
	}); waitErr != nil {
		return 0, waitErr
	}
	return n, err
}

func receivedFiles(control []byte) (files []*os.File) {
	messages, _ := unix.ParseSocketControlMessage(control)
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "received"))
		}
	}
	return files
}

// CloseAll closes the files that are not nil.
func CloseAll(files ...*os.File) {
	for _, file := range files {
		if file != nil {
			file.Close()
		}
	}
}
