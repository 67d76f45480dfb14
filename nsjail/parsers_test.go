package nsjail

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
		parseStat([]byte(name))
		procfs.Bytes([]byte(name), "Pss:")
		procfs.Mappings([]byte(name))
		// A program chooses its own name, and must not get to choose its figures.
		p, ok := parseStat([]byte("7 (" + name + ") S 1 7 1 0 -1 0 0 0 0 0 10 20 30 40 20 0 3 0 99 4096 0 0"))
		if !ok || p.own != 300*time.Millisecond || p.children != 700*time.Millisecond || p.threads != 3 || p.bytes != 0 {
			t.Fatalf("got %+v, %v", p, ok)
		}
	})
}

func FuzzMapsID(f *testing.F) {
	f.Add(uint32(0), uint32(65536), uint32(65534), "")
	f.Add(uint32(1), uint32(65533), uint32(65534), "x")
	f.Fuzz(func(t *testing.T, first, count, id uint32, noise string) {
		mapsID(noise, int(id))
		want := id >= first && id-first < count
		if got := mapsID(fmt.Sprintf("%10d %10d %10d\n", first, 100000, count), int(id)); got != want {
			t.Fatalf("%d in %d+%d: got %v", id, first, count, got)
		}
	})
}
