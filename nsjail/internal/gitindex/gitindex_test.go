package gitindex

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"testing"
)

// index writes names in version 2 or 4. Real git's indexes are read in integration/secrets.
func index(version uint32, names ...string) []byte {
	out, _ := binary.Append([]byte("DIRC"), binary.BigEndian, []uint32{version, uint32(len(names))})
	previous := ""
	for _, name := range names {
		entry := make([]byte, statBytes+SHA1+2)
		if dropped := len(previous); version == 4 && dropped < 128 {
			entry = append(entry, byte(dropped))
		} else if version == 4 {
			entry = append(entry, 0x80|byte(dropped>>7-1), byte(dropped&0x7f))
		}
		for entry = append(entry, name+"\x00"...); version != 4 && len(entry)%8 != 0; {
			entry = append(entry, 0)
		}
		out, previous = append(out, entry...), name
	}
	return out
}

func TestTracked(t *testing.T) {
	for _, version := range []uint32{2, 4} {
		raw := index(version, ".a"+strings.Repeat("a", 300), ".aws-x", ".aws/a", ".aws/b/c", ".aws0", "z")
		if got := slices.Sorted(maps.Keys(Tracked(bytes.NewReader(raw), SHA1, ".aws"))); !slices.Equal(got, []string{".aws/a", ".aws/b/c"}) {
			t.Errorf("version %d: %q", version, got)
		}
	}
}

func TestHolds(t *testing.T) {
	object, _ := hex.DecodeString("ce013625030ba8dba906f756967f9e9ca394464a") // echo hello | git hash-object --stdin
	for content, want := range map[string]bool{"hello\n": true, "hello\r\n": true, "hellO\n": false, "": false} {
		if Holds(string(object), []byte(content)) != want {
			t.Errorf("%q: want %v", content, want)
		}
	}
}

func FuzzTracked(f *testing.F) {
	f.Add(index(2, ".env", "a"), ".env")
	f.Add(index(4, ".aws/a", ".aws/b"), ".aws")
	f.Fuzz(func(t *testing.T, raw []byte, name string) {
		for found, object := range Tracked(bytes.NewReader(raw), SHA1, name) {
			if !strings.HasPrefix(found+"/", name+"/") || len(object) != SHA1 {
				t.Errorf("asked for %q, got %q", name, found)
			}
		}
	})
}
