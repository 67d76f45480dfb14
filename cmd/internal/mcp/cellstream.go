package mcp

import (
	"bytes"
	"sync"
)

const (
	maxFrameBytes = 4096
	maxReplyBytes = 40 << 20
)

// A cellStream is one of Python's streams. It separates what cells print from the
// lines that kernel.py marks with the token. Code inside can forge those, so
// they decide nothing but what that same code's result says.
type cellStream struct {
	token []byte
	// ended gets a reply at the end of each cell; flooded, a signal once one passes maxBytes.
	ended    chan []byte
	flooded  chan<- struct{}
	maxBytes int64

	mutex   sync.Mutex
	pending []byte // may be the start of a marked line
	reply   []byte
	output  clip
}

func (s *cellStream) Write(data []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.pending = append(s.pending, data...)
	for {
		start := bytes.Index(s.pending, s.token)
		if start < 0 {
			withheld := min(len(s.pending), len(s.token)-1)
			for !bytes.HasPrefix(s.token, s.pending[len(s.pending)-withheld:]) {
				withheld--
			}
			s.print(len(s.pending) - withheld)
			return len(data), nil
		}
		s.print(start)
		frame, rest, whole := bytes.Cut(s.pending[len(s.token):], []byte("\n"))
		switch {
		case len(frame) > maxFrameBytes:
			s.print(len(s.token))
			continue
		case !whole:
			return len(data), nil
		case string(frame) == ".":
			select {
			case s.ended <- s.reply:
			default:
			}
			s.reply = nil
		case len(frame) > 0 && len(s.reply) < maxReplyBytes:
			s.reply = append(s.reply, frame[1:]...)
		}
		s.pending = rest
	}
}

func (s *cellStream) print(n int) {
	_, _ = s.output.Write(s.pending[:n])
	s.pending = s.pending[n:]
	if s.maxBytes > 0 && s.output.total > s.maxBytes {
		select {
		case s.flooded <- struct{}{}:
		default:
		}
	}
}

// take returns what has been printed since it was last called.
func (s *cellStream) take() *clip {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	output := s.output
	s.output = clip{}
	return &output
}
