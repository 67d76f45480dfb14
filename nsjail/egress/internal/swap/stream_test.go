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

// observe returns what has been sent of a text at once, after each of the two holds, and once the rest has come.
func observe(t *testing.T, key Key, text, rest string) (sent [4]string) {
	synctest.Test(t, func(*testing.T) {
		var out strings.Builder
		s := newStream(Keys{key}.spellings(), func(part []byte) error { out.Write(part); return nil })
		_, _ = s.Write([]byte(text))
		for i, pause := range []time.Duration{0, 2 * shortHold, longHold, 0} {
			if time.Sleep(pause); i == 3 {
				_, _ = s.Write([]byte(rest + "\n"))
			}
			s.mutex.Lock()
			sent[i] = out.String()
			s.mutex.Unlock()
		}
		s.stop()
	})
	return sent
}

func TestOnlyWhatCouldStartAKeyIsHeldBack(t *testing.T) {
	prefixed, plain := Key{"sk-abcdefghi", "sk-XYZXYZXYZ"}, Key{"abcdefghi", "XYZXYZXYZ"}
	for _, c := range []struct {
		key        Key
		text, rest string
		want       [4]string
	}{
		{prefixed, "a word", "", [4]string{"a word", "a word", "a word", "a word\n"}},
		{prefixed, "x sk-", "abcdefghi", [4]string{"x sk-", "x sk-", "x sk-", "x sk-XYZXYZXYZ\n"}},
		{prefixed, "x sk-ab", "cdefghi", [4]string{"x sk-", "x sk-", "x sk-ab", "x sk-abZXYZXYZ\n"}},
		{plain, "{a word}", "", [4]string{"{a word}", "{a word}", "{a word}", "{a word}\n"}},
		{plain, "a word", "", [4]string{"a ", "a word", "a word", "a word\n"}},
	} {
		if got := observe(t, c.key, c.text, c.rest); got != c.want {
			t.Errorf("%q with the key %s: %q", c.text, c.key.Value, got)
		}
	}
}

// Two keys of one form must treat every guess alike, in what is sent and when.
func TestWhatIsHeldBackSaysNothingOfTheKey(t *testing.T) {
	for _, prefix := range []string{"", "sk-"} {
		one, other := Key{prefix + "abcdefghijkl", prefix + "012345012345"}, Key{prefix + "lkjihgfedcba", prefix + "012345012345"}
		for _, spelling := range (Keys{one}).spellings() {
			for length := range len(spelling.Value) {
				guess := "Cannot GET /" + spelling.Value[:length]
				if a, b := observe(t, one, guess, ""), observe(t, other, guess, ""); a != b {
					t.Errorf("%q is sent as %q under its key, and as %q under another", guess, a, b)
				}
			}
		}
	}
}

func TestEscapedKeysAreHidden(t *testing.T) {
	keys := Keys{{"Ab3/dEf+gh9Q==", "XYZXYZXYZXYZXY"}}.spellings()
	for _, text := range []string{
		"Ab3%2FdEf%2Bgh9Q%3D%3D", "Ab3%2fdEf%2bgh9Q%3d%3d", "Ab3/dEf%2Bgh9Q%3D%3D", "Ab3%2FdEf+gh9Q==",
		`Ab3\/dEf+gh9Q==`, `Ab3/dEf+gh9Q\u003d\u003d`, `Ab3/dEf\u002Bgh9Q==`,
	} {
		data := []byte(text)
		if keys.hide(data); bytes.Contains(data, []byte("dEf")) {
			t.Errorf("%s became %s", text, data)
		}
	}
}
