package stdio

import (
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/descriptor"
)

// maxTailBytes bounds what a stream holds in memory, however high its cap.
const maxTailBytes = 8 << 20

// A truncator passes on a stream's head at once, and holds its tail back until the end.
// In all it writes no more than its cap, and a stream that fits passes unchanged.
type truncator struct {
	to       io.Writer
	headLeft int64
	// slack is how far the head may still run over, to finish a UTF-8 character.
	slack int
	// tail ends with the last tailBytes of the stream. pastHead counts all that went into it.
	tail      []byte
	tailBytes int
	pastHead  int64
}

func newTruncator(to io.Writer, maxBytes int64) *truncator {
	tailBytes := int(min(maxBytes/2, maxTailBytes))
	return &truncator{to: to, headLeft: maxBytes - int64(tailBytes), slack: min(utf8.UTFMax-1, tailBytes), tailBytes: tailBytes}
}

func (t *truncator) Write(data []byte) (int, error) {
	n := int(min(int64(len(data)), t.headLeft))
	t.headLeft -= int64(n)
	for t.pastHead == 0 && t.slack > 0 && n < len(data) && !utf8.RuneStart(data[n]) {
		n, t.slack, t.tailBytes = n+1, t.slack-1, t.tailBytes-1
	}
	if n > 0 {
		if _, err := t.to.Write(data[:n]); err != nil {
			return 0, err
		}
	} else if isClosed(t.to) { // no write would show it, and the program would never get its SIGPIPE
		return 0, unix.EPIPE
	}
	t.pastHead += int64(len(data) - n)
	t.tail = append(t.tail, data[n:]...)
	if len(t.tail) > 2*t.tailBytes { // only then, so that each byte is moved once at most
		t.tail = slices.Delete(t.tail, 0, len(t.tail)-t.tailBytes)
	}
	return len(data), nil
}

func isClosed(to io.Writer) bool {
	w, ok := to.(descriptorWriter)
	return ok && descriptor.Ready(int(w.file.Fd()), unix.POLLOUT)&(unix.POLLERR|unix.POLLHUP) != 0
}

func (t *truncator) truncated() bool { return t.pastHead > int64(t.tailBytes) }

// flush writes the tail, after a line that counts what was left out if the cap has room for one.
func (t *truncator) flush() error {
	tail := t.tail
	if t.truncated() {
		const gap = "\n[... %d bytes left out ...]\n"
		keep, gapBytes := t.tailBytes, len(fmt.Sprintf(gap, t.pastHead))
		marked := keep >= 2*gapBytes
		if marked {
			keep -= gapBytes
		}
		tail = tail[len(tail)-keep:]
		for i := 1; i < utf8.UTFMax && len(tail) > 0 && !utf8.RuneStart(tail[0]); i++ {
			tail = tail[1:]
		}
		if marked {
			tail = append(fmt.Appendf(nil, gap, t.pastHead-int64(len(tail))), tail...)
		}
	}
	if len(tail) == 0 {
		return nil
	}
	_, err := t.to.Write(tail)
	return err
}
