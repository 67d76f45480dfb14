package interpreter

import (
	"bytes"
	"encoding/json"
	"fmt"
)

const (
	// maxFrameBytes is PIPE_BUF, the most that pipe(7) writes whole whoever else shares the pipe.
	maxFrameBytes   = 4096
	maxMessageBytes = 16 << 20
	// maxNesting keeps a client's JSON parser from overflowing its stack.
	maxNesting = 200
)

// A stream is a kernel's stdout or stderr. What cells and their children print goes straight
// to it. Among that are frames, each a line that starts with a token and a mark:
//
//	TOKEN<          a message begins, in place of any that was interrupted
//	TOKEN+PIECE     more of its JSON
//	TOKEN>          it is complete
//
// The token is the first line of the kernel's stdin, and requests follow it. Code inside
// can forge frames, so they decide nothing but what that same code's events say.
type stream struct {
	token   []byte
	print   func(text []byte)
	receive func(message)

	pending []byte // may be the start of a frame
	message []byte
	tooLong bool
}

// A message has one field set. Exit, sent on both streams, ends a cell.
type message struct {
	Result *Result
	Error  *Error
	Exit   *uint8
	size   int
}

func (s *stream) Write(data []byte) (int, error) {
	s.pending = append(s.pending, data...)
	for {
		start := bytes.Index(s.pending, s.token)
		if start < 0 {
			withheld := min(len(s.pending), len(s.token)-1)
			for !bytes.HasPrefix(s.token, s.pending[len(s.pending)-withheld:]) {
				withheld--
			}
			s.pass(len(s.pending) - withheld)
			return len(data), nil
		}
		s.pass(start)
		frame, _, whole := bytes.Cut(s.pending[:min(len(s.pending), maxFrameBytes)], []byte("\n"))
		switch {
		case whole:
			s.pending = s.pending[len(frame)+1:]
			s.handle(frame[len(s.token):])
		case len(frame) == maxFrameBytes:
			s.pass(len(s.token))
		default:
			return len(data), nil
		}
	}
}

// pass prints the first n pending bytes.
func (s *stream) pass(n int) {
	if n > 0 {
		s.print(s.pending[:n])
		s.pending = s.pending[n:]
	}
}

func (s *stream) handle(frame []byte) {
	piece, isPiece := bytes.CutPrefix(frame, []byte("+"))
	switch {
	case isPiece && (s.tooLong || len(s.message)+len(piece) > maxMessageBytes):
		s.message, s.tooLong = nil, true
	case isPiece:
		s.message = append(s.message, piece...)
	default:
		if string(frame) == ">" {
			s.complete()
		}
		s.message, s.tooLong = nil, false
	}
}

func (s *stream) complete() {
	m := message{size: len(s.message)}
	var fault string
	switch {
	case s.tooLong:
		fault = fmt.Sprintf("it is larger than %d MiB; save it to a file", maxMessageBytes>>20)
	case nesting(s.message) > maxNesting:
		fault = fmt.Sprintf("it is nested more than %d deep", maxNesting)
	case json.Unmarshal(bytes.ToValidUTF8(s.message, []byte("\ufffd")), &m) != nil:
		fault = "it was garbled"
	}
	if fault != "" {
		m = message{Result: &Result{Text: new("[A result was left out: " + fault + ".]")}, size: maxFrameBytes}
	}
	s.receive(m)
}

// nesting is how deep the arrays and objects of some JSON go.
func nesting(text []byte) (deepest int) {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && (c == '[' || c == '{'):
			depth++
			deepest = max(deepest, depth)
		case !quoted && (c == ']' || c == '}'):
			depth--
		}
	}
	return deepest
}
