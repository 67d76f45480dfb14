package identity

import (
	"fmt"
	"testing"
)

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
