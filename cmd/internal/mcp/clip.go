package mcp

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// clipBytes is how much is kept of each end of a long stream.
const clipBytes = 8 << 10

// A clip keeps the head and the tail of what is written to it.
type clip struct {
	head, tail []byte
	total      int64
}

func (c *clip) Write(data []byte) (int, error) {
	c.total += int64(len(data))
	n := min(len(data), clipBytes-len(c.head))
	c.head = append(c.head, data[:n]...)
	c.tail = append(c.tail, data[n:]...)
	if len(c.tail) > clipBytes {
		c.tail = c.tail[:copy(c.tail, c.tail[len(c.tail)-clipBytes:])]
	}
	return len(data), nil
}

func (c *clip) cut() bool { return c.total > 2*clipBytes }

func (c *clip) String() string {
	text := string(c.head) + string(c.tail)
	if c.cut() {
		head, tail := wholeRunes(c.head), c.tail
		for i := 1; i < utf8.UTFMax && !utf8.RuneStart(tail[0]); i++ {
			tail = tail[1:]
		}
		text = fmt.Sprintf("%s\n[... %d bytes left out ...]\n%s", head, c.total-int64(len(head)+len(tail)), tail)
	}
	return strings.ToValidUTF8(text, "\ufffd")
}

// wholeRunes drops a last character that was cut in two.
func wholeRunes(data []byte) []byte {
	for i := len(data) - 1; i >= max(len(data)-utf8.UTFMax+1, 0); i-- {
		if utf8.RuneStart(data[i]) && !utf8.FullRune(data[i:]) {
			return data[:i]
		}
	}
	return data
}
