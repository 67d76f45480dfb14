package swap

import (
	"bytes"
	"net"
	"slices"
	"strings"
	"sync"
	"time"
)

// A message may end in what looks like the start of a key, and its sender then wait for an answer. So that is
// held back for only so long: longer after a public prefix of tellingBytes, which few other messages have.
const (
	shortHold, longHold = 250 * time.Millisecond, 2 * time.Second
	tellingBytes        = 3
)

// A stream hides keys in bytes as they pass. It holds back only an end that could be the start of one.
//
// That must go by a key's public form alone. A program can have a server end a reply with
// text of its choosing, and from what is held back would learn the key a character at a time.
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
	kept, ready, hold := len(all), len(all), shortHold
	for _, key := range s.keys {
		begun, public := key.couldHaveBegun(all)
		kept, ready = min(kept, len(all)-begun), min(ready, len(all)-max(begun-public, 0)) // the public part is the same either way
		if begun > public && public >= tellingBytes {
			hold = longHold
		}
	}
	err := s.release(all, ready)
	s.tail, s.sent = bytes.Clone(all[kept:]), s.sent-kept
	if s.sent < len(s.tail) {
		var timer *time.Timer
		timer = time.AfterFunc(hold, func() {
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

// usualBytes are those of nearly every key, in each of its spellings.
const usualBytes = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_.:~+/=%\\"

// couldHaveBegun returns the length of the longest end of data that is shorter than the key and
// has its form. That is the public bytes which its stand-in begins with too, and then any usual ones.
func (k Key) couldHaveBegun(data []byte) (length, public int) {
	for public < len(k.Value) && k.Value[public] == k.StandIn[public] {
		public++
	}
	end := string(data[max(len(data)-len(k.Value)+1, 0):])
	fitting := strings.LastIndexByte(end, '\n') + 1 // from here on, each byte could be in the key
	if strings.Trim(k.Value, usualBytes) == "" {
		fitting = len(strings.TrimRight(end, usualBytes))
	}
	for end = end[fitting:]; !strings.HasPrefix(end, k.StandIn[:min(public, len(end))]); end = end[1:] {
		continue
	}
	return len(end), public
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
