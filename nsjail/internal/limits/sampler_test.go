package limits

import (
	"fmt"
	"testing"
	"time"

	"github.com/jail/jail/nsjail/internal/procfs"
)

func FuzzParseStat(f *testing.F) {
	f.Add("sh")
	f.Add("a) R 1 1 1 (b\n")
	f.Fuzz(func(t *testing.T, name string) {
		procfs.ParseStat([]byte(name))
		procfs.Bytes([]byte(name), "Pss:")
		procfs.Mappings([]byte(name))
		// A program chooses its own name, and must not get to choose its figures.
		p, ok := procfs.ParseStat([]byte("7 (" + name + ") S 1 7 1 0 -1 0 0 0 0 0 10 20 30 40 20 0 3 0 99 4096 0 0"))
		if !ok || p.Own != 300*time.Millisecond || p.Children != 700*time.Millisecond || p.Threads != 3 {
			t.Fatalf("got %+v, %v", p, ok)
		}
	})
}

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
