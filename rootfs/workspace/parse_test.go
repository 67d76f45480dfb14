package workspace

import (
	"encoding/json"
	"testing"
)

func FuzzText(f *testing.F) {
	for _, seed := range []string{"", "plain", "é", "%", "%4", "%41", "%zz", "\xff\xfe", "\ufffd", "a\n\"b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		var back Text
		_ = back.UnmarshalText([]byte(name)) // it may refuse, but not crash
		text, err := json.Marshal(Text(name))
		if err == nil {
			err = json.Unmarshal(text, &back)
		}
		if err != nil || string(back) != name {
			t.Errorf("%q became %s and then %q: %v", name, text, back, err)
		}
	})
}
