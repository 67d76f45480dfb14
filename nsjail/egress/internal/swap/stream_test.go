package swap

import (
	"bytes"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var testKeys = Keys{{"sk-aab/aab+1", "sk-XYZXYZXYZ"}, {"bbbbbb", "QQQQQQ"}}.spellings()

// However the bytes are split, they come out as if they had come at once.
func FuzzStream(f *testing.F) {
	f.Add([]byte("sk-sk-aab/aab+1 sk-aab%2Faab%2B1 bbbbbbb sk-aab/aa"), byte(1))
	f.Fuzz(func(t *testing.T, data []byte, size byte) {
		synctest.Test(t, func(t *testing.T) {
			var out []byte
			s := newStream(testKeys, func(part []byte) error { out = append(out, part...); return nil })
			for rest := data; len(rest) > 0; {
				n, _ := s.Write(rest[:min(len(rest), int(size)+1)])
				rest = rest[n:]
			}
			want := bytes.Clone(data)
			if testKeys.hide(want); s.finish() != nil || len(out) != len(data) {
				t.Fatalf("%q became %q", data, out)
			}
			for _, key := range testKeys {
				if bytes.Contains(out, []byte(key.Value)) || bytes.Equal(want, data) && !bytes.Equal(out, data) {
					t.Fatalf("%q became %q", data, out)
				}
			}
		})
	})
}

func TestOnlyTheStartOfAKeyIsHeldBack(t *testing.T) {
	for written, want := range map[string][3]string{ // at once, after a while, and once the rest has come
		"x sk-":       {"x sk-", "x sk-", "x sk-XYZXYZXYZ"},
		"x sk-aab":    {"x sk-", "x sk-aab", "x sk-aabXYZXYZ"},
		"x sk-aab/":   {"x sk-", "x sk-", "x sk-XYZXYZXYZ"},
		"x sk-aab/aa": {"x sk-", "x sk-", "x sk-XYZXYZXYZ"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			var got [3]string
			s := newStream(testKeys, func(part []byte) error { out.Write(part); return nil })
			read := func() string {
				s.mutex.Lock()
				defer s.mutex.Unlock()
				return out.String()
			}
			_, _ = s.Write([]byte(written))
			got[0] = read()
			time.Sleep(time.Hour)
			got[1] = read()
			_, _ = s.Write([]byte("x sk-aab/aab+1"[len(written):]))
			if got[2] = read(); got != want {
				t.Errorf("after %q: %q", written, got)
			}
			s.stop()
		})
	}
}
