package swap

import (
	"bytes"
	"net"
	"slices"
	"strings"
	"sync"
	"time"
)

// Any message may end in a key's first few characters, and its sender then wait for an answer.
// So up to harmlessBytes past what the stand-in shows anyway are held back for only holdTime.
const (
	harmlessBytes = 3
	holdTime      = 250 * time.Millisecond
)

// A stream hides keys in bytes as they pass. It holds back only an end that could be the start of one.
type stream struct {
	keys Keys
	send func([]byte) error

	mutex sync.Mutex
	// tail is that end, of which the first sent bytes have gone already.
	tail    []byte
	sent    int
	timer   *time.Timer
	stopped bool
}

func newStream(keys Keys, send func([]byte) error) *stream { return &stream{keys: keys, send: send} }

func (s *stream) Write(data []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.cancelTimer()
	all := slices.Concat(s.tail, data)
	s.keys.hide(all)
	// What a key has in common with its stand-in is the same either way.
	kept, ready, secret := len(all), len(all), 0
	for _, key := range s.keys {
		begun := begunAtEnd(all, key.Value)
		common := 0
		for common < begun && key.Value[common] == key.StandIn[common] {
			common++
		}
		kept, ready, secret = min(kept, len(all)-begun), min(ready, len(all)-begun+common), max(secret, begun-common)
	}
	err := s.release(all, ready)
	s.tail, s.sent = bytes.Clone(all[kept:]), s.sent-kept
	if 0 < secret && secret <= harmlessBytes {
		var timer *time.Timer
		timer = time.AfterFunc(holdTime, func() {
			s.mutex.Lock()
			defer s.mutex.Unlock()
			if s.timer == timer {
				_ = s.release(s.tail, len(s.tail)) // the next write fails too
			}
		})
		s.timer = timer
	}
	return len(data), err
}

// begunAtEnd is the length of the longest start of key, short of the whole, that data ends in.
func begunAtEnd(data []byte, key string) int {
	end := string(data[max(len(data)-len(key)+1, 0):])
	for ; end != "" && !strings.HasPrefix(key, end); end = end[1:] {
		continue
	}
	return len(end)
}

// release sends what has not gone of data, which begins with the tail, up to an offset.
func (s *stream) release(data []byte, upTo int) error {
	if s.stopped {
		return net.ErrClosed
	} else if upTo <= s.sent {
		return nil
	}
	from := s.sent
	s.sent = upTo
	return s.send(data[from:upTo])
}

func (s *stream) cancelTimer() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

func (s *stream) flush() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if !s.stopped {
		_ = s.send(nil)
	}
}

// finish sends the tail, which has turned out to be no key.
func (s *stream) finish() error {
	defer s.stop()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.release(s.tail, len(s.tail))
}

// stop drops the tail, as for a reply that was cut off, perhaps within a key.
func (s *stream) stop() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.cancelTimer()
	s.stopped = true
}
