package stdio

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestTruncatorKeepsBothEndsWithinTheCap(t *testing.T) {
	gap := regexp.MustCompile(`(?s)^(.*)\n\[\.\.\. (\d+) bytes left out \.\.\.\]\n(.*)$`)
	text := strings.Repeat("aé世🙂\n", 40)
	for maxBytes := 1; maxBytes <= len(text)+1; maxBytes++ {
		for _, piece := range []int{1, 7, len(text)} {
			var out bytes.Buffer
			cut := newTruncator(&out, int64(maxBytes))
			for chunk := range slices.Chunk([]byte(text), piece) {
				_, _ = cut.Write(chunk)
			}
			_ = cut.flush()
			got, fits := out.String(), len(text) <= maxBytes
			if cut.truncated() == fits || len(got) > maxBytes || fits && got != text || maxBytes >= 8 && !utf8.ValidString(got) {
				t.Fatalf("a cap of %d, in pieces of %d: truncated is %v, with %q", maxBytes, piece, cut.truncated(), got)
			}
			if fits || maxBytes < 128 {
				continue
			}
			parts := gap.FindStringSubmatch(got)
			if parts == nil || !strings.HasPrefix(text, parts[1]) || !strings.HasSuffix(text, parts[3]) || parts[2] != strconv.Itoa(len(text)-len(parts[1]+parts[3])) {
				t.Fatalf("a cap of %d, in pieces of %d: got %q", maxBytes, piece, got)
			}
		}
	}
}

func TestTruncatorHoldsLittleUnderAHighCap(t *testing.T) {
	cut := newTruncator(new(bytes.Buffer), 1<<40)
	cut.headLeft = 0
	for range 64 {
		_, _ = cut.Write(make([]byte, 1<<20))
		if len(cut.tail) > 2*maxTailBytes {
			t.Fatalf("it holds %d bytes", len(cut.tail))
		}
	}
}
