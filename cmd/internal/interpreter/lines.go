package interpreter

import (
	"bytes"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	maxLineBytes = 64 << 10
	// linePatience is how long the start of a line waits for its end.
	linePatience = 250 * time.Millisecond
)

// lines joins a stream's writes into events of whole lines, since a print is often several writes.
type lines struct {
	kind    EventType
	emit    func(Event)
	partial []byte
	total   int64
}

func (l *lines) add(text []byte) {
	l.total += int64(len(text))
	l.partial = append(l.partial, text...)
	if end := bytes.LastIndexByte(text, '\n'); end >= 0 {
		l.send(len(l.partial) - len(text) + end + 1)
	}
	if len(l.partial) >= maxLineBytes {
		l.flush()
	}
}

// flush sends an unfinished line, but for a last character that is cut in two.
func (l *lines) flush() { l.send(len(WholeRunes(l.partial))) }

// close sends all that is left.
func (l *lines) close() { l.send(len(l.partial)) }

func (l *lines) send(n int) {
	if n > 0 {
		l.emit(Event{Type: l.kind, Text: strings.ToValidUTF8(string(l.partial[:n]), "\ufffd"), Time: time.Now()})
		l.partial = l.partial[n:]
	}
}

// WholeRunes drops a last character that was cut in two.
func WholeRunes(data []byte) []byte {
	for i := len(data) - 1; i >= max(len(data)-utf8.UTFMax+1, 0); i-- {
		if utf8.RuneStart(data[i]) && !utf8.FullRune(data[i:]) {
			return data[:i]
		}
	}
	return data
}
