package mcp

import (
	"slices"
	"strings"
	"testing"
)

func TestClipKeepsWholeCharactersAtBothEnds(t *testing.T) {
	var c clip
	for part := range slices.Chunk([]byte("<"+strings.Repeat("€", 100_000)+">"), 1000) {
		_, _ = c.Write(part)
	}
	end := strings.Repeat("€", 2730)
	if got := c.String(); got != "<"+end+"\n[... 283620 bytes left out ...]\n"+end+">" {
		t.Errorf("got %q", strings.ReplaceAll(got, end, "END"))
	}
}

func TestOnlyASearchThatFindsNothingIsNoFailure(t *testing.T) {
	for command, want := range map[string]bool{
		"grep x f": true, "cd a && LC_ALL=C /bin/grep -r 'a|b;' . 2>&1\n": true, "make | rg \"a\\\"&\"": true, "git grep x": true, "diff a b": true,
		"false": false, "grep x f; make": false, "grep -q x f && make": false, "make grep": false, "grepper x": false,
	} {
		if got := endsInSearch().MatchString(command); got != want {
			t.Errorf("%q: got %v", command, got)
		}
	}
}
