package nsjail

import (
	"fmt"
	"testing"
)

func FuzzParseMark(f *testing.F) {
	f.Add([]byte("Max file locks"), uint64(1<<62))
	f.Add([]byte("Max file locks  unlimited  unlimited  locks\n"), uint64(7))
	f.Fuzz(func(t *testing.T, other []byte, mark uint64) {
		parseMark(other)
		if got := parseMark(fmt.Appendf(nil, "Max file size 1 2 bytes\nMax file locks  3  %d  locks\n%s", mark, other)); got != mark {
			t.Errorf("got %d, want %d", got, mark)
		}
	})
}
