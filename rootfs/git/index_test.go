package git

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// body encodes files with these names, less the checksum. Package gitdir's tests compare the format with real git's.
func body(version int, names ...string) []byte {
	x := &Index{version: version}
	for _, name := range names {
		x.Entries = append(x.Entries, Entry{Name: name, Mode: ModeFile, ID: SHA1.NameOf("blob", nil)})
	}
	encoded, _ := cutChecksum(x.Encode(SHA1), SHA1)
	return slices.Clip(encoded)
}

// parse gives both parts the checksum that index.skipHash does.
func parse(own, shared []byte) (*Index, error) {
	zeros := make([]byte, SHA1)
	return ParseIndex(slices.Concat(own, zeros), SHA1, func(string) ([]byte, error) { return slices.Concat(shared, zeros), nil })
}

func split(own []byte, deleted, replaced []uint64) []byte {
	link := linkOf(deleted, replaced)
	link[8] = 1 // an ID of zeros means that there is no shared part
	return append(own, link...)
}

func TestParseIndex(t *testing.T) {
	const literal = 1 << 33 // a marker for one literal word
	for name, c := range map[string]struct {
		own  []byte
		want string
	}{
		"plain":                     {body(2, "a", "b"), "[a b]"},
		"a name longer than a path": {body(4, strings.Repeat("n", 5000)), "[nnnn"},
		"an optional extension":     {append(body(2, "a"), "TREE\x00\x00\x00\x01x"...), "[a]"},
		"split":                     {split(body(2, "", "a"), []uint64{literal, 1}, []uint64{literal, 2}), "[a y z]"},
		"an unknown version":        {body(5), "its version is 5"},
		"an unknown extension":      {append(body(2), "what\x00\x00\x00\x00"...), "is unknown"},
		"a short extension":         {append(body(2), "TREE\x00\x00\x00\x02x"...), "it is malformed"},
		"no count":                  {body(2)[:8], "it is malformed"},
		"a short extension header":  {append(body(2), "TREE"...), "it is malformed"},
		"short padding":             {body(2, "abc")[:headerBytes+70], "it is malformed"},
		"too many entries":          {slices.Replace(body(2, "a"), 8, 9, 1), fmt.Sprintf("%d MiB or %d entries", MaxInMemory>>20, MaxEntries)},
		"out of order":              {body(2, "b", "a"), `"a" is malformed`},
		"a path in .git":            {body(2, "a/.Git/config"), "is malformed"},
		"a path out of the tree":    {body(2, "../a"), "is malformed"},
		"a bit past the end":        {split(body(2), []uint64{literal, 8}, nil), "it is malformed"},
		"a run past the end":        {split(body(2), []uint64{2 << 1}, nil), "it is malformed"},
		"a missing literal":         {split(body(2), []uint64{literal}, nil), "it is malformed"},
		"a missing replacement":     {split(body(2), nil, []uint64{literal, 1}), "it is malformed"},
	} {
		index, err := parse(c.own, body(2, "x", "y", "z"))
		got := fmt.Sprint(err)
		if err == nil {
			var names []string
			for _, e := range index.Entries {
				names = append(names, e.Name)
			}
			got = fmt.Sprint(names)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %.80s, want %s", name, got, c.want)
		}
	}
	if _, err := ParseIndex(append(body(2, "a"), strings.Repeat("x", int(SHA1))...), SHA1, nil); err != ErrMalformed {
		t.Errorf("a wrong checksum gave %v", err)
	}
}

func FuzzIndex(f *testing.F) {
	for version := 2; version <= 4; version++ {
		f.Add(body(version, "a/b"))
		f.Add(split(body(version, "a/b"), nil, nil))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		index, err := parse(content, content)
		if err != nil {
			return
		}
		if again, err := ParseIndex(index.Encode(SHA1), SHA1, nil); err != nil || !slices.Equal(again.Entries, index.Entries) {
			t.Errorf("%v was written as %v: %v", index, again, err)
		}
	})
}

func TestPointers(t *testing.T) {
	for _, c := range []struct{ text, lenient, exact string }{
		{"gitdir: ../a b\r\n", "../a b", "../a b"},
		{"gitdir:/a", "/a", ""},
		{"gitdir:  /a \n", "/a", " /a "},
		{"gitdir: /a\x00b", "", ""},
		{"gitdir: \n", "", ""},
		{"/a", "", ""},
	} {
		exact, found := ExactDotGit(ExactPointer(c.text))
		if !found {
			exact = ""
		}
		if lenient := ParseDotGit(c.text); lenient != c.lenient || exact != c.exact {
			t.Errorf("%q gave %q and %q", c.text, lenient, exact)
		}
	}
}
