package git

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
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
		entry := make([]byte, statBytes+int(SHA1)+2)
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
		if got := slices.Sorted(maps.Keys(Tracked(bytes.NewReader(raw), SHA1, []string{".aws/b/c", ".aws", ".aws/a", "y"}, nil))); !slices.Equal(got, []string{".aws/a", ".aws/b/c"}) {
			t.Errorf("version %d: %q", version, got)
		}
	}
}

// linkOf writes a split index's extension from the words of its two bitmaps.
func linkOf(deleted, replaced []uint64) []byte {
	data := make([]byte, SHA1)
	for _, words := range [][]uint64{deleted, replaced} {
		data, _ = binary.Append(data, binary.BigEndian, []uint32{0, uint32(len(words))})
		data, _ = binary.Append(data, binary.BigEndian, words)
		data = append(data, 0, 0, 0, 0)
	}
	return append(binary.BigEndian.AppendUint32([]byte("link"), uint32(len(data))), data...)
}

func TestSplitIndex(t *testing.T) {
	var names []string
	for i := range 200 {
		names = append(names, fmt.Sprintf("f%03d", i))
	}
	// A run of ones deletes the first 64. After two words of zeros, a literal one replaces the 130th.
	split := append(index(2, "", "new"), linkOf([]uint64{1<<1 | 1}, []uint64{1<<33 | 2<<1, 1 << 1})...)
	replacement := strings.Repeat("r", int(SHA1))
	copy(split[12+statBytes:], replacement)
	got := Tracked(bytes.NewReader(split), SHA1, []string{"f063", "f064", "f129", "new"}, func(name string) io.Reader {
		if name != SharedPrefix+strings.Repeat("00", int(SHA1)) {
			return nil
		}
		return bytes.NewReader(index(2, names...))
	})
	zeros := ID(make([]byte, SHA1))
	if want := map[string]ID{"f064": zeros, "f129": ID(replacement), "new": zeros}; !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestIsBlob(t *testing.T) {
	object, _ := hex.DecodeString("ce013625030ba8dba906f756967f9e9ca394464a") // echo hello | git hash-object --stdin
	for content, want := range map[string]bool{"hello\n": true, "hello\r\n": true, "hellO\n": false, "": false} {
		if ID(object).IsBlob([]byte(content)) != want {
			t.Errorf("%q: want %v", content, want)
		}
	}
}

func FuzzTracked(f *testing.F) {
	f.Add(index(2, ".env", "a"), ".env")
	f.Add(index(4, ".aws/a", ".aws/b"), ".aws")
	f.Add(append(index(2, "", "a"), linkOf([]uint64{1 << 33, 2}, []uint64{3})...), "a")
	f.Fuzz(func(t *testing.T, raw []byte, name string) {
		for found, object := range Tracked(bytes.NewReader(raw), SHA1, []string{name}, func(string) io.Reader { return bytes.NewReader(raw) }) {
			if found != name || len(object) != int(SHA1) {
				t.Errorf("asked for %q, got %q", name, found)
			}
		}
	})
}
