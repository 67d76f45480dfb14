package allowlist

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAllows(t *testing.T) {
	for _, c := range []struct{ listed, allowed, refused string }{
		{"pypi:A__b.C", "0 1.0 odd", ""},
		{"pypi:a@1.0", "1.0 1 1.0.0 v1.0 1.0+cpu 0!1.0", "1.0.1 1.0rc1 1.0.post1 1.0.dev0 1!1.0 10 odd"},
		{"pypi:a@1.0+cpu", "1.0+CPU", "1.0 1.0+gpu"},
		{"pypi:a@1.0-RC.1", "1.0rc1 1.0c1", "1.0b1 1.0"},
		{"pypi:a@>=1.9, <2, !=1.11.*", "1.9 1.10 1.12.post1", "1.9rc1 1.11 1.11.2 2.0 2.0a1 2.0.dev1"},
		{"pypi:a@~=1.4.2", "1.4.2 1.4.10", "1.4.1 1.5"},
		{"pypi:a@>1", "1.0.1", "1 1.0.post1"},
		{"pypi:a@>1.0rc1", "1.0rc2 1.0 1.0.post1 1.0+cpu", "1.0rc1 1.0rc1.post1 1.0rc1+cpu"},
		{"pypi:a@>1.0.dev1", "1.0.dev2 1.0.post1", "1.0.dev1+cpu"},
		{"pypi:a@<1.0.post1", "1.0rc1 1.0.dev0 1.0 1.0.post0.dev1", "1.0.post1.dev0 1.0.post1"},
		{"pypi:a@1.0+cu.01", "1.0+CU-1", "1.0+cu01"},
		{"npm:@s/a@v1.2.3", "1.2.3 1.2.3+build", "1.2.30 1.2.3-rc.1"},
		{"go:a.test/B@v1.0.0", "v1.0.0 v1.0.0/go.mod", "v1.0.1 master"},
		{"go:a.test/B@v1.0.0/go.mod", "v1.0.0/go.mod", "v1.0.0"},
	} {
		list, err := ParseList([]string{c.listed})
		if err != nil {
			t.Fatal(err)
		}
		p, _ := Parse(c.listed)
		for want, versions := range map[bool]string{true: c.allowed, false: c.refused} {
			for p.Version = range strings.FieldsSeq(versions) {
				if list.Allows(p.Package) != want || list.Allows(Package{p.Kind, p.Name + "x", p.Version}) {
					t.Errorf("%s, asked for %s: want %v", c.listed, p.Version, want)
				}
			}
		}
	}
}

func TestPythonFileVersion(t *testing.T) {
	for file, want := range map[string]string{
		"A_b-1.0-2-py3-none-any.whl": "1.0", "a.b-1.0rc1.tar.gz": "1.0rc1", "a-b-2.zip": "2", "a_bc-1.0.tar.gz": "", "a-b-1.0.exe": "",
	} {
		if got := PythonFileVersion("a-b", file); got != want {
			t.Errorf("%s gave %q", file, got)
		}
	}
}

var files = map[string]string{
	`# a comment \
Requests[socks, x] == 2.31.0 ; python_version < "3.13" and os_name != 'a/b'  # why
a.B (>=1, <2)
c==1.* \
    --hash=sha256:00 \
    --hash=sha256:11
--index-url https://a.test/simple
-e git+https://a.test/d#egg=d
e @ https://a.test/e.whl
./f
g-1.0-py3-none-any.whl
-c constraints.txt
h;sys_platform=="win32"`: `[pypi:a-b@>=1,<2 pypi:c@1.* pypi:h pypi:requests@2.31.0]`,

	`{"lockfileVersion": 3, "packages": {"": {"name": "me", "version": "1.0.0"}, "ws": {"version": "1.0.0"},
	"node_modules/@s/a": {"version": "1.0.0", "dependencies": {"b": "^2"}}, "node_modules/@s/a/node_modules/b": {"version": "2.0.0"},
	"node_modules/alias": {"name": "real", "version": "3.0.0"}, "node_modules/ws": {"link": true, "resolved": "ws"},
	"node_modules/git": {"version": "1.0.0", "resolved": "git+ssh://a.test/git"}, "node_modules/in": {"version": "1.0.0", "inBundle": true}}}`: `[npm:@s/a@1.0.0 npm:b@2.0.0 npm:real@3.0.0]`,

	`{"lockfileVersion": 1, "dependencies": {"a": {"version": "1.0.0", "resolved": false, "dependencies": {"b": {"version": "2.0.0"}}},
	"alias": {"version": "npm:@s/real@3.0.0"}, "git": {"version": "github:a/b#c"}}}`: `[npm:@s/real@3.0.0 npm:a@1.0.0 npm:b@2.0.0]`,

	"\na.test/B v1.0.0 h1:x=\na.test/c v2.0.0+incompatible/go.mod h1:y=\n": `[go:a.test/B@v1.0.0 go:a.test/c@v2.0.0+incompatible/go.mod]`,
}

func write(t *testing.T, dir, name, text string) string {
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func readFile(path string) ([]string, error) {
	var set Set
	err := set.AddFile(path)
	return set.Lines(), err
}

func numbered(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func TestLimits(t *testing.T) {
	dir := t.TempDir()
	full := numbered(maxPackages, "p%d\n")
	if got, err := readFile(write(t, dir, "f", full+"p0\n")); len(got) != maxPackages || err != nil {
		t.Errorf("a full list with a repeat gave %d packages, %v", len(got), err)
	}
	for _, c := range []struct{ text, want string }{
		{full + "one-more\nnever read", "line 100001: the packages are more than the limit of 100000"},
		{strings.Repeat("a\n", 4_000_000), "limit of 1000000 lines"},
		{strings.Repeat("a"+strings.Repeat(">=1,", 200)+"<2\n", 5000), "limit of 1000000 lines"},
		{`{"lockfileVersion": 3, "x": [` + strings.Repeat("{},", maxItems) + `{}]}`, "limit of 1000000 lines"},
		{`{"lockfileVersion": 3, "x": [` + strings.Repeat("0,", smallPerItem*maxItems) + `0]}`, "limit of 1000000 lines"},
		{"lockfileVersion: 9\n" + strings.Repeat(strings.Repeat("a:\u2028", 1000)+"\n", 1000), "limit of 1000000 lines"},
		{"version = 1\n" + strings.Repeat(strings.Repeat("a.", smallPerItem*1000)+"a = 1\n", 1000), "limit of 1000000 lines"},
		{numbered(200_000, "-r %d\n"), "limit of 100 files"},
		{"a\n" + strings.Repeat("b ", maxLineBytes), "line 2 is longer"},
		{strings.Repeat("--hash=sha256:00 \\\n", 70_000), "is longer"},
		{"a==" + strings.Repeat("1.", 600) + "1", "1024 bytes"},
	} {
		if _, err := readFile(write(t, dir, "f", c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.40q gave %v, want %s", c.text, err, c.want)
		}
	}
	for text, want := range map[string]string{strings.Repeat("\n", maxItems/2+1): "lines", strings.Repeat("#"+strings.Repeat("x", 1<<19)+"\n", 65): "64 MiB"} {
		var set Set
		if _, err := set.addText(text); err != nil {
			t.Fatal(err)
		}
		if _, err := set.addText(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a second file gave %v, want the limit of %s", err, want)
		}
	}
}

func TestReadFile(t *testing.T) {
	dir := t.TempDir()
	for text, want := range files {
		wide := "\xfe\xff\x00" + strings.Join(strings.Split(text, ""), "\x00")
		for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), wide} {
			if got, err := readFile(write(t, dir, "f", saved)); err != nil || fmt.Sprint(got) != want {
				t.Errorf("got %v, %v; want %s", got, err, want)
			}
		}
	}
	write(t, dir, "b", "b\n--requirement=a\n")
	if got, err := readFile(write(t, dir, "a", "a\n-r b\n")); fmt.Sprint(got) != "[pypi:a pypi:b]" {
		t.Errorf("files that include each other gave %v, %v", got, err)
	}
	for text, want := range map[string]string{
		"a\nb=1": "line 2", "a\x00": "not text", `{"dependencies": {"a": "^1"}}`: "lockfileVersion", "{": "package-lock.json",
		"a.test/b v1.0.0 h1:x\n<<<<<<< HEAD": "line 2", "-r absent": "absent", "-r /dev/null": "not a regular file",
	} {
		if _, err := readFile(write(t, dir, "f", text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

// The list travels as one line a package, so each must read back as itself.
func FuzzParse(f *testing.F) {
	for text := range files {
		f.Add(text)
	}
	f.Add("pypi:a@~=1.2")
	f.Add("npm:@s/a@1.0.0")
	f.Fuzz(func(t *testing.T, text string) {
		var set Set
		_, _ = set.addText(text)
		if p, err := Parse(text); err == nil {
			_ = set.Add(p)
		}
		for p := range set.packages {
			if again, err := ParseLine(p.String()); err != nil || again != p {
				t.Errorf("%q read back as %q, %v", p, again, err)
			}
			satisfies(PythonFileVersion(p.Name, text), p.Version)
		}
	})
}
