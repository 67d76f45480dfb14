package mcp

import (
	"strings"
	"testing"

	"github.com/jail/jail/nsjail"
)

func TestNoFolderCrowdsOutAnother(t *testing.T) {
	var changes []nsjail.Change
	for name := range strings.FieldsSeq("a/1 a/2 a/3 a/4 src/gen/1 src/gen/2 src/gen/edited src/new top") {
		kind := map[bool]string{false: "added", true: "modified"}[strings.HasSuffix(name, "edited")]
		changes = append(changes, nsjail.Change{Kind: kind, Path: "/p/" + name})
	}
	var got []string
	for _, change := range byImportance(changes) {
		got = append(got, strings.TrimPrefix(change.Path, "/p/"))
	}
	if got := strings.Join(got, " "); got != "src/gen/edited a/1 src/gen/1 top a/2 src/new a/3 src/gen/2 a/4" {
		t.Errorf("got %s", got)
	}
}

func TestBulkFolder(t *testing.T) {
	tracked := []folder{{source: "/venv/node_modules"}}
	for _, test := range [][3]string{
		{"/a.js", "", ""}, {"/src/node_modules", "", ""}, {"/a.log", "/a.log", ""},
		{"/a/node_modules/b/node_modules/c", "", "/a/node_modules"}, {"/dist/venv/a", "/dist", "/dist"},
	} {
		const top = "/venv/node_modules"
		if got := bulkFolder(tracked, top+test[0], top+test[1]); strings.TrimPrefix(got, top) != test[2] || got == top {
			t.Errorf("%q: got %q", test, got)
		}
	}
}
