package starter

import (
	"reflect"
	"regexp"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/jail/jail/nsjail"
)

// settings decodes a draft that has one denial, as it is written and with every offer uncommented.
func settings(t *testing.T, denial nsjail.Denial) (written, uncommented map[string]any) {
	t.Helper()
	d := &Draft{offers: map[string][]string{}}
	d.Offer([]nsjail.Denial{denial})
	text := d.Text()
	if !regexp.MustCompile(`^[ -~\n]*$`).MatchString(text) {
		t.Fatalf("the file is not plain ASCII: %q", text)
	}
	// Past the heading, every comment but a list's own title loses one #.
	edited := regexp.MustCompile(`(?m)^(?:(  )#|#(#))`).ReplaceAllString(text[len(heading):], "$1$2")
	for text, into := range map[string]*map[string]any{text[len(heading):]: &written, edited + "\n": &uncommented} {
		*into = map[string]any{}
		if err := toml.Unmarshal([]byte(text), into); err != nil {
			t.Fatalf("%v in\n%s", err, text)
		}
	}
	return written, uncommented
}

func TestOffers(t *testing.T) {
	for _, c := range []struct{ what, hint, key, value string }{
		{"example.test", "--allow-host example.test", "allow-host", "example.test"},
		{"[::1]:80", "--allow-host [::1]:80", "allow-host", "[::1]:80"},
		{"bpf", "--allow-syscall bpf", "allow-syscall", "bpf"},
		{"npm:@a/b@1.0.0", "--allow-package npm:@a/b@1.0.0", "allow-package", "npm:@a/b@1.0.0"},
		{"GET https://a.test/x", "--allow-url 'GET https://a.test/x'", "allow-url", "GET https://a.test/x"},
		{"/opt/bin/x", "--tool x", "tool", "x"},
		{"/p/~", "--in '~'", "in", "/p/~"},
		{"/p/data", "--ro data:/sandbox/d", "ro", "/p/data:/sandbox/d"},
		{`/it's "é" \`, `--rw '/it'\''s "é" \'`, "rw", `/it's "é" \`},

		{"*.test", "--allow-host *.test", "", ""},
		{"a.test,b.test", "--allow-host a.test,b.test", "", ""},
		{"npm:a*", "--allow-package npm:a*", "", ""},
		{"/home/me:/x", "--ro /home/me:/x:/home/me:/x", "", ""},
		{"/home/me", "--ro /home/me --allow-secrets", "", ""},
		{"/home/m e", "--ro '/home/m e' --allow-secrets", "", ""},
		{"/a\nrw = [\"/\"]", "--ro '/a\nrw = [\"/\"]'", "", ""},
		{"/a\u202e\r\x1b\xff", "--ro /a\u202e\r\x1b\xff", "", ""},
		{"mount", "--seccomp default", "", ""},
	} {
		written, uncommented := settings(t, nsjail.Denial{Kind: "file", What: c.what, Hint: c.hint})
		wantWritten, want := map[string]any{}, map[string]any{}
		if c.key != "" {
			wantWritten[c.key], want[c.key] = []any{}, []any{c.value}
		}
		if !reflect.DeepEqual(written, wantWritten) || !reflect.DeepEqual(uncommented, want) {
			t.Errorf("%q gives %q, and uncommented %q; want %q", c.hint, written, uncommented, want)
		}
	}
}

func TestWantedGo(t *testing.T) {
	for manifest, want := range map[string]string{
		"module m\n":                             "",
		"go 1.30\r\n":                            "go1.30.0",
		"go 1.30rc1":                             "go1.30rc1",
		"go 1.22.1\ntoolchain go1.30.2 // why\n": "go1.30.2",
		"go 1.30.2\ntoolchain default\n":         "go1.30.2",
	} {
		if got := wantedGo(manifest); got != want {
			t.Errorf("%q wants %q, not %q", manifest, want, got)
		}
	}
}
