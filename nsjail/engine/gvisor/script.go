package gvisor

import (
	"encoding/binary"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
)

// A script is system calls for Init to make, with the memory that they point at.
type script struct {
	fork.Checklist
	data []byte
}

func newScript() *script {
	s := new(script)
	s.Place = func(data []byte) uintptr {
		s.data = append(s.data, make([]byte, -len(s.data)&7)...) // alignment
		address := scriptAddress + headerBytes + len(s.data)
		s.data = append(s.data, data...)
		return uintptr(address)
	}
	return s
}

// writeFile needs descriptor 0 to be free, since a script cannot pass one call's result to the next.
func (s *script) writeFile(action, name string, content []byte, flags, mode int) {
	s.Add(action, unix.SYS_OPENAT, unix.AT_FDCWD, name, unix.O_WRONLY|flags, mode)
	s.Add(action, unix.SYS_WRITE, 0, content, len(content))
	s.Add(action, unix.SYS_CLOSE, 0)
}

// A reply comes from inside gVisor, so nothing in it is trusted.
type reply struct {
	result int
	// succeeded is how many calls came before the one that Init stopped at.
	succeeded int
	output    []byte
}

// errInitGone is the end of gVisor's kernel, or of its PID 1.
var errInitGone = errors.New("init has gone")

// A guest is the socket to Init.
type guest struct {
	*os.File
	// log returns the start of what a failed runsc printed, as one line.
	log func() string
	// traces says that Init traces the program; see statfix.go.
	traces bool
}

func (g guest) call(action string, trap uintptr, args ...any) (reply, error) {
	s := newScript()
	s.Add(action, trap, args...)
	return g.run(s)
}

// run has Init make the calls. If one fails, the error is a *wire.Failure.
// Descriptors follow the script in a message of one byte.
func (g guest) run(s *script, descriptors ...int) (reply, error) {
	s.Add("end the script", ^uintptr(0))
	calls, err := s.Encode()
	if err != nil {
		return reply{}, err
	}
	first, order := uint64(s.Place(calls)), binary.LittleEndian
	header := order.AppendUint64(order.AppendUint64(nil, uint64(headerBytes+len(s.data))), first)
	if _, err = g.Write(append(header, s.data...)); err == nil && len(descriptors) > 0 {
		err = unix.Sendmsg(int(g.Fd()), []byte{0}, unix.UnixRights(descriptors...), nil, unix.MSG_NOSIGNAL)
	}
	raw := make([]byte, replyBytes)
	if err == nil {
		_, err = io.ReadFull(g, raw)
	}
	if err != nil {
		return reply{}, errInitGone
	}
	r := reply{int(order.Uint64(raw)), int(order.Uint64(raw[8:])-first) / callBytes, raw[outputAddress-replyAddress:]}
	if r.result < 0 {
		return r, s.Failure(r.succeeded, unix.Errno(-r.result))
	}
	return r, nil
}
