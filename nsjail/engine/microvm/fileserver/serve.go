// Package fileserver shows the sandbox's files to a guest kernel, as FUSE over
// a byte stream. [Serve] runs on the host, and [Mount] and [Relay] in the guest.
//
// The guest is hostile. The sandbox's mounts, Landlock rules and filter decide
// what it may read and write, since they bind the server. The server itself
// keeps back what only the engine may see: wire.EngineDir, /proc, /dev and /sys.
package fileserver

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	// maxData bounds one read or write, and maxMessage leaves room for its headers.
	maxData    = 1 << 20
	maxMessage = maxData + 4096

	// The sizes of fuse_in_header and fuse_out_header, and an opcode; see fuse(4).
	requestHeader = 40
	replyHeader   = 16
	opInterrupt   = 36
)

var errPanic = errors.New("a request could not be handled")

// Serve serves "/" until the stream ends, and then closes it. The guest caches
// the places in changing only briefly. Serve needs /proc, and changes two
// things for the whole process: the umask is cleared, since the guest has
// applied its own, and package log is silenced, since go-fuse reports bad
// requests there and standard error is the program's.
func Serve(stream io.ReadWriteCloser, changing []string) error {
	defer stream.Close()
	unix.Umask(0)
	log.SetOutput(io.Discard)
	files, err := newFiles("/", changing)
	if err == nil {
		defer files.close()
		err = files.serve(stream, make([]byte, maxMessage), make([]byte, maxMessage))
	}
	if err != nil {
		return fmt.Errorf("serve the guest's files: %w", err)
	}
	return nil
}

// serve answers one request at a time. So a flood waits in the guest's memory,
// and no request can change a name between another's check and its use.
func (f *files) serve(stream io.ReadWriter, in, out []byte) error {
	server, requests := f.protocolServer(), bufio.NewReader(stream)
	for {
		request, err := readMessage(requests, in, requestHeader)
		if err == nil {
			err = f.answer(server, request, out, stream)
		}
		if err != nil {
			return unlessEnded(err)
		}
	}
}

func (f *files) protocolServer() *fuse.ProtocolServer {
	return fuse.NewProtocolServer(f, &fuse.MountOptions{
		MaxWrite:             maxData,
		MaxBackground:        16,
		DisableXAttrs:        true,
		EnableSymlinkCaching: true,
		ExtraCapabilities:    fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_READDIRPLUS_AUTO,
		DisabledCapabilities: fuse.CAP_PASSTHROUGH,
		PanicHandler:         func(cause any) fuse.Status { panic(cause) }, // answer ends the stream, since the tables may be half changed
	})
}

// answer writes the reply to a request, if it has one, using buffer.
func (f *files) answer(server *fuse.ProtocolServer, request, buffer []byte, replies io.Writer) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errPanic, cause)
		}
	}()
	// What the guest would interrupt has been answered.
	if binary.NativeEndian.Uint32(request[4:]) == opInterrupt {
		return nil
	}
	f.notice = nil
	size, status := server.HandleRequest([][]byte{request}, [][]byte{buffer})
	if !status.Ok() {
		return fmt.Errorf("a request for more than %d bytes", maxData)
	}
	for _, message := range [][]byte{f.notice, buffer[:size]} {
		if len(message) > 0 && err == nil {
			_, err = replies.Write(message)
		}
	}
	return err
}

// expireAttributes has the guest drop its copy of a node's attributes before it
// sees the reply to this request. A negative offset leaves the cached pages alone.
func (f *files) expireAttributes(n *node) {
	notice := struct {
		fuse.OutHeader
		fuse.NotifyInvalInodeOut
	}{fuse.OutHeader{Status: -fuse.NOTIFY_INVAL_INODE}, fuse.NotifyInvalInodeOut{Ino: n.id, Off: -1}}
	notice.OutHeader.Length = uint32(binary.Size(notice))
	f.notice, _ = binary.Append(nil, binary.NativeEndian, notice) // its size is fixed
}

// readMessage reads one message into buffer. Each starts with its own length.
func readMessage(stream io.Reader, buffer []byte, header int) ([]byte, error) {
	if _, err := io.ReadFull(stream, buffer[:4]); err != nil {
		return nil, err
	}
	length := int(binary.NativeEndian.Uint32(buffer))
	if length < header || length > len(buffer) {
		return nil, fmt.Errorf("a message of %d bytes, where %d to %d are allowed", length, header, len(buffer))
	}
	_, err := io.ReadFull(stream, buffer[4:length])
	return buffer[:length], err
}

// unlessEnded drops the errors that only say that one side has gone. A guest is killed at any moment.
func unlessEnded(err error) error {
	for _, end := range []error{io.EOF, io.ErrUnexpectedEOF, io.ErrClosedPipe, net.ErrClosed, os.ErrClosed, unix.EPIPE, unix.ECONNRESET, unix.ENODEV} {
		if errors.Is(err, end) {
			return nil
		}
	}
	return err
}
