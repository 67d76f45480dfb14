package harness

import (
	"strings"
	"testing"
	"testing/fstest"
)

func TestMain(m *testing.M) { Main(m) }

func load(text string) ([]script, error) {
	return loadScripts(fstest.MapFS{"testdata/a.txtar": {Data: []byte(text)}})
}

func TestAFailingLineIsNamed(t *testing.T) {
	c := Self(t)
	for line, want := range map[string]string{
		"true":                           "",
		"if ! true && true; then :; fi":  "",
		"printf ' a\\n\\nb' | is a '' b": "",
		"false":                          "a.txtar:4: exit status 1",
		"false | true":                   "a.txtar:4: exit status 1 0",
		"(false; true)":                  "a.txtar:4: exit status 1",
		"f() { false; true; }; f":        "a.txtar:4: exit status 1",
		"echo $(false; true)":            "a.txtar:4: exit status 1",
		"cat <(false)":                   "a.txtar:4: exit status 1",
		"! true":                         `a.txtar:4: "! a"`,
		"false && true":                  `a.txtar:4: "! a"`,
		"echo a b | is a b":              "a.txtar:4: got ['a b'], want ['a' 'b']",
		"echo | is_empty":                "a.txtar:4: got [''], want []",
		"exits 1 true":                   "a.txtar:4: status 0, want 1",
		"count x missing":                "a.txtar:4: exit status 2",
		"exit 0":                         "ended early",
	} {
		scripts, err := load("bash test.sh\n-- test.sh --\ntrue\n" + line + "\ntrue\n")
		c.Check(err)
		_, err = c.runBlock(scripts[0].block("test.sh"), nil)
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestAScriptThatCouldPassUnrunIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"# only a comment\n":             "runs nothing",
		"run true\n-- test.sh --\nfalse": "never uses its file",
		"run true\nexec true\n":          "bypasses the harness",
		"[!exec:git] skip\nrun true\n":   "bypasses the harness",
	} {
		if _, err := load(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	if _, err := loadScripts(fstest.MapFS{libraryFile: {}}); err == nil {
		t.Error("a folder with no script was accepted")
	}
}
