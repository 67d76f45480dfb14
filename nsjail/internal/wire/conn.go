package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"reflect"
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

// Send writes the struct that message points at.
func (c *Conn) Send(message any) error {
	e := encoder{data: make([]byte, headerBytes, 512)}
	e.value(reflect.ValueOf(message).Elem())
	if len(e.data) > maxMessageBytes || len(e.files) > maxFiles {
		return fmt.Errorf("the plan is too large (the limits are %d MiB and %d open files)", maxMessageBytes>>20, maxFiles)
	}
	binary.LittleEndian.PutUint32(e.data, uint32(len(e.data)-headerBytes))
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
	if err == nil {
		_, err = io.ReadFull(c.File, header[n:])
	}
	if err != nil {
		return err
	}
	size := binary.LittleEndian.Uint32(header)
	if size > maxMessageBytes {
		return errMalformed
	}
	d.data = make([]byte, size)
	if _, err := io.ReadFull(c.File, d.data); err != nil {
		return err
	}
	d.value(reflect.ValueOf(message).Elem())
	return d.err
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
