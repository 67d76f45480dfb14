package mcp

import (
	"strings"
	"testing"
)

func TestReplace(t *testing.T) {
	for _, test := range []struct {
		text, old, new string
		all            bool
		want, refusal  string
	}{
		{text: "\ufeffa\n\xffb", old: "b", new: "$1\n", want: "\ufeffa\n\xff$1\n"},
		{text: "a\r\nb\r\n", old: "a\nb", new: "c\nd", want: "c\r\nd\r\n"},
		{text: "a\r\n", old: "a", new: "b\nc\r\nd", want: "b\r\nc\r\nd\r\n"},
		{text: "a\nb\r\nc", old: "b\nc", new: "d\ne", want: "a\nd\r\ne"},
		{text: "a\nb\r\nc", old: "a\nb", new: "d\ne", want: "d\ne\r\nc"},
		{text: "a a", old: "a", all: true, want: " "},
		{text: "a\n\na", old: "a", refusal: "2 times in f, from line 1 to line 3"},
		{text: "aaa", old: "aa", refusal: "2 times"},
		{text: "a", old: "b", refusal: "not found"},
		{text: "", old: "", refusal: "empty"},
		{text: strings.Repeat("a", 1<<10), old: "a", new: strings.Repeat("b", 9<<10), all: true, refusal: "8 MiB"},
	} {
		got, _, err := replace(test.text, editInput{Path: "f", Old: test.old, New: test.new, ReplaceAll: test.all})
		if got != test.want || (err == nil) != (test.refusal == "") || err != nil && !strings.Contains(err.Error(), test.refusal) {
			t.Errorf("%q in %.20q: got %.20q, %v", test.old, test.text, got, err)
		}
	}
}
