package mcp

import (
	"slices"
	"strings"
	"testing"
)

func TestClipKeepsWholeCharactersAtBothEnds(t *testing.T) {
	var c clip
	for part := range slices.Chunk([]byte("<"+strings.Repeat("€", 100_000)+">"), 1000) {
		_, _ = c.Write(part)
	}
	end := strings.Repeat("€", 2730)
	if got := c.String(); got != "<"+end+"\n[... 283620 bytes left out ...]\n"+end+">" {
		t.Errorf("got %q", strings.ReplaceAll(got, end, "END"))
	}
}

// However the pipe divides the bytes, the output and the reply come apart whole.
func FuzzCellStream(f *testing.F) {
	f.Add("no newline, TOK", "reply", uint8(0))
	f.Add("TOKEN"+strings.Repeat("x", 5000), "", uint8(200))
	f.Fuzz(func(t *testing.T, output, reply string, size uint8) {
		s := &cellStream{token: []byte("TOKEN"), ended: make(chan []byte, 1)}
		for part := range slices.Chunk([]byte(output+"TOKEN+"+reply+"\nTOKEN.\n"), int(size)+1) {
			if _, _ = s.Write(part); len(s.pending) > maxFrameBytes+len(s.token) {
				t.Fatalf("%d bytes are held back", len(s.pending))
			}
		}
		if strings.Contains(output, "TOKEN") || strings.Contains(reply, "\n") || len(reply) >= maxFrameBytes {
			return
		}
		var want clip
		_, _ = want.Write([]byte(output))
		if got := s.take().String(); got != want.String() || len(s.ended) != 1 || string(<-s.ended) != reply {
			t.Errorf("got the output %q, or lost the reply", got)
		}
	})
}
