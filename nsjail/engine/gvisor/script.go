package gvisor

import (
	"encoding/binary"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// A script is system calls for Init to make, with the memory that they point at.
type script struct {
	data    []byte
	calls   [][callBytes / 8]int64
	actions []string
	steps   []wire.Step
	first   int64 // the address of the calls, once the script has run
}

func (s *script) add(action string, trap int64, args ...int64) *script {
	return s.addStep(wire.StepOther, action, trap, args...)
}

func (s *script) addStep(step wire.Step, action string, trap int64, args ...int64) *script {
	call := [callBytes / 8]int64{trap}
	copy(call[1:], args)
	s.calls, s.steps, s.actions = append(s.calls, call), append(s.steps, step), append(s.actions, action)
	return s
}

// next aligns the data and returns the address that more would have in Init.
func (s *script) next() int64 {
	s.data = append(s.data, make([]byte, -len(s.data)&7)...)
	return scriptAddress + headerBytes + int64(len(s.data))
}

// put adds a value of fixed size, or a slice of them, and returns its address.
func (s *script) put(value any) int64 {
	address := s.next()
	s.data, _ = binary.Append(s.data, binary.LittleEndian, value)
	return address
}

// words adds a struct whose fields are all 64 bits wide.
func (s *script) words(fields ...int64) int64 { return s.put(fields) }

func (s *script) text(text string) int64 { return s.put([]byte(text + "\x00")) }

func (s *script) texts(texts []string) int64 {
	addresses := make([]int64, len(texts)+1)
	for i, text := range texts {
		addresses[i] = s.text(text)
	}
	return s.put(addresses)
}

// succeeded returns how many of the script's calls came before the one that a reply stopped at.
func (s *script) succeeded(r reply) int64 { return (r.StoppedAt - s.first) / callBytes }

// A reply comes from inside gVisor, so nothing in it is trusted.
type reply struct {
	Result, StoppedAt int64
	Output            [replyBytes - (outputAddress - replyAddress)]byte
}

// errInitGone is the end of gVisor's kernel, or of its PID 1.
var errInitGone = errors.New("init has gone")

// A guest is the socket to Init.
type guest struct {
	*os.File
	// traces says that Init traces the program; see statfix.go.
	traces bool
}

// run has Init make the calls. If one fails, the error is a *wire.Failure.
// Descriptors follow the script in a message of one byte.
func (g guest) run(s *script, descriptors ...int) (r reply, err error) {
	s.first = s.put(s.calls)
	s.words(-1)
	message, _ := binary.Append(nil, binary.LittleEndian, []int64{headerBytes + int64(len(s.data)), s.first})
	if _, err = g.Write(append(message, s.data...)); err == nil && len(descriptors) > 0 {
		err = unix.Sendmsg(int(g.Fd()), []byte{0}, unix.UnixRights(descriptors...), nil, unix.MSG_NOSIGNAL)
	}
	var raw [replyBytes]byte
	if err == nil {
		_, err = io.ReadFull(g, raw[:])
	}
	if err != nil {
		return r, errInitGone
	}
	_, _ = binary.Decode(raw[:], binary.LittleEndian, &r)
	if r.Result >= 0 {
		return r, nil
	}
	step, action := wire.StepOther, "make a call"
	if i := s.succeeded(r); i >= 0 && i < int64(len(s.steps)) {
		step, action = s.steps[i], s.actions[i]
	}
	return r, step.Fail(action, unix.Errno(-r.Result))
}
