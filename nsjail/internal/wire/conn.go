package wire

import (
	"cmp"
	"errors"
	"io"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/script"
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

func (c *Conn) Close() error { return c.File.Close() }

// CloseAll closes the files that are not nil.
func CloseAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // which a nil file refuses
	}
}

// PeerGone reports whether a Send failed only because the other end has closed.
func PeerGone(err error) bool { return errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) }

// SendRaw writes all of data, with descriptors attached to its first byte.
func (c *Conn) SendRaw(data []byte, files []*os.File) error {
	defer runtime.KeepAlive(files) // or a finalizer could close one
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	for ; len(data) > 0; rights = nil {
		var n int
		if err := c.retry(syscall.RawConn.Write, func(fd int) (err error) {
			n, err = unix.SendmsgN(fd, data, rights, nil, unix.MSG_NOSIGNAL)
			return err
		}); err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

// ReceiveRaw fills data, and returns the descriptors that came with it, even if it
// fails. It returns io.EOF once the other end has closed.
func (c *Conn) ReceiveRaw(data []byte) (files []*os.File, err error) {
	for rights := make([]byte, unix.CmsgSpace(4*maxFiles)); len(data) > 0; {
		var n, rightsBytes int
		err := c.retry(syscall.RawConn.Read, func(fd int) (err error) {
			n, rightsBytes, _, _, err = unix.Recvmsg(fd, data, rights, unix.MSG_CMSG_CLOEXEC)
			return err
		})
		if err == unix.ECONNRESET || err == nil && n == 0 {
			return files, io.EOF
		} else if err != nil {
			return files, err
		}
		controls, _ := unix.ParseSocketControlMessage(rights[:rightsBytes])
		for _, control := range controls {
			fds, _ := unix.ParseUnixRights(&control)
			for _, fd := range fds {
				files = append(files, os.NewFile(uintptr(fd), "received"))
			}
		}
		data = data[n:]
	}
	return files, nil
}

// retry makes one socket call, and waits in Go's poller while it would block.
func (c *Conn) retry(wait func(syscall.RawConn, func(uintptr) bool) error, call func(fd int) error) error {
	raw, err := c.File.SyscallConn()
	if err != nil {
		return err
	}
	waitErr := wait(raw, func(fd uintptr) bool {
		for err = unix.EINTR; err == unix.EINTR; {
			err = call(int(fd))
		}
		return err != unix.EAGAIN
	})
	return cmp.Or(waitErr, err)
}

// Doing explains the failure of a script's step as one of this step.
func (s Step) Doing(action string) script.Explain {
	return func(errno error) error { return s.Fail(action, errno) }
}
