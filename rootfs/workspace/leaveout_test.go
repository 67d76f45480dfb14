package workspace

import (
	"os"
	"testing"
)

func TestMarkingGivesUpOnSlowRules(t *testing.T) {
	folder := t.TempDir()
	if err := os.WriteFile(folder+"/.gitignore", []byte("*.log\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	noOriginal := func(string) (string, bool) { return "", false }
	c := &comparison{Tree: &Tree{}, marks: newIgnoreRules(folder, func(_, _ string) string { return "" }, noOriginal)}
	c.marks.maxMatching = maxMarkingTime
	change := Change{Path: "a.log", New: &Node{Type: File}}
	if got := c.mark(change); got != "a.log" || c.marks.failure != nil || c.marks.matching == 0 {
		t.Fatalf("marked as %q in %v, with the failure %v", got, c.marks.matching, c.marks.failure)
	}
	c.marks.matching += maxMarkingTime
	if got := c.mark(change); got != "" || c.marks.failure == nil {
		t.Errorf("past the limit it is marked as %q, with the failure %v", got, c.marks.failure)
	}
}
