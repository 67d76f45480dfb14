package manual

import (
	"strings"
	"testing"
)

func FuzzRoff(f *testing.F) {
	f.Add("Commands:\n.so other\n'br")
	f.Fuzz(func(t *testing.T, help string) {
		if text := "\n" + roff(help); strings.Contains(text, "\n.") || strings.Contains(text, "\n'") {
			t.Errorf("%q holds a request", text)
		}
	})
}
