package allowlist

import (
	"fmt"
	"strings"
	"testing"
)

var locks = map[string]string{
	`version = 1
revision = 3
[[package]]
name = "me"
version = "0.1"
source = { editable = "." }
dependencies = [{ name = "a-b" }]
[package.metadata]
requires-dist = [{ name = "other", specifier = ">=1" }]
[[package]]
name = "A_b"
version = "1.0+cpu"
source = { registry = "https://pypi.org/simple" }
sdist = { url = "https://files.pythonhosted.org/x/a_b-1.0.tar.gz" }
wheels = [
    { url = "https://me:pw@cdn.test/a_b-1.0-py3-none-any.whl", size = 1 },
]
[[package]]
name = "git"
version = "1"
source = { git = "https://a.test/git" }
[[package]]
name = "url"
version = "1"
source = { url = "https://a.test/url-1-py3-none-any.whl" }
wheels = [{ url = "https://a.test/url-1-py3-none-any.whl" }]
`: `[files at https://cdn.test:443 pypi:a-b@1.0+cpu]`,

	`lock-version = '1.0'
[[packages]]
name = "a"
[[packages.wheels]]
name = "a-2.0-py3-none-any.whl"
url = "http://127.0.0.1:9/a-2.0-py3-none-any.whl"
[[packages]]
name = "url"
version = "1"
archive = { url = "https://a.test/url-1.tar.gz" }
`: `[pypi:a@2.0]`,

	`[[package]]
name = "a"
version = "1.0"
[package.dependencies]
name = "*"
[[package]]
name = "git"
version = "1.0"
[package.source]
type = "git"
[metadata]
lock-version = "2.1"
`: `[pypi:a@1.0]`,

	`---
lockfileVersion: '9.0'
packages:
  pnpm@11.0.0: {resolution: {integrity: x}}
---
lockfileVersion: '9.0'
packages:
  '@s/a@1.0.0':
    resolution: {integrity: x}
  url@https://a.test/url/-/url-1.0.0.tgz:
    resolution: {tarball: https://a.test/url/-/url-1.0.0.tgz}
    version: 1.0.0
  node@runtime:22.0.0:
    resolution: {type: variations}
`: `[npm:@s/a@1.0.0 npm:pnpm@11.0.0]`,

	"lockfileVersion: '6.0'\npackages:\n  /@s/a@1.0.0(b@2.0.0): {dev: false}\n  github.com/a/b/00: {name: b, version: 1.0.0}\n": `[npm:@s/a@1.0.0]`,
	"lockfileVersion: 5.4\npackages:\n  /@s/a_b/1.0.0_@s+b@2.0.0: {dev: false}\n":                                               `[npm:@s/a_b@1.0.0]`,

	`# yarn lockfile v1

"@s/a@^1", "@s/a@>=1 <2":
  version "1.0.0"
  resolved "https://registry.yarnpkg.com/@s/a/-/a-1.0.0.tgz#00"
  dependencies:
    version "^9"

"alias@npm:real@latest":
  version "2.0.0"
  resolved "https://other.test/npm/real/-/real-2.0.0.tgz"

"url@https://a.test/url/-/url-1.0.0.tgz":
  version "1.0.0"
  resolved "https://a.test/url/-/url-1.0.0.tgz"

git@a/git:
  version "1.0.0"
  resolved "https://codeload.github.com/a/git/tar.gz/00"
`: `[files at https://other.test:443 npm:@s/a@1.0.0 npm:real@2.0.0]`,

	`__metadata:
  version: 8
"alias@npm:@s/real@^1":
  resolution: "@s/real@npm:1.0.0"
"b@npm:^2":
  resolution: "b@npm:2.0.0::__archiveUrl=https%3A%2F%2Fother.test%2Fb%2F-%2Fb-2.0.0.tgz"
"b@patch:b@npm%3A^2#x":
  resolution: "b@patch:b@npm%3A2.0.0#x"
"me@workspace:.":
  resolution: "me@workspace:."
"url@https://a.test/url.tgz":
  resolution: "url@https://a.test/url.tgz"
`: `[files at https://other.test:443 npm:@s/real@1.0.0 npm:b@2.0.0]`,

	`{"lockfileVersion": 3, "packages": {"": {"dependencies": {"url": "https://a.test/url/-/url-1.0.0.tgz", "x": "https://registry.npmjs.org/b/-/b-2.0.0.tgz"}},
	"node_modules/url": {"version": "1.0.0", "resolved": "https://a.test/url/-/url-1.0.0.tgz"},
	"node_modules/plain": {"version": "1.0.0", "resolved": "https://a.test/plain.tgz"},
	"node_modules/x": {"version": "2.0.0", "resolved": "https://registry.npmjs.org/b/-/b-2.0.0.tgz"}}}`: `[npm:b@2.0.0]`,
}

func TestLocks(t *testing.T) {
	dir := t.TempDir()
	for text, want := range locks {
		for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
			if got, err := readFile(write(t, dir, "f", saved)); err != nil || fmt.Sprint(got) != want {
				t.Errorf("got %v, %v; want %s", got, err, want)
			}
		}
	}
	for text, want := range map[string]string{
		"version = 2\n": "version 1", "version = 1\n<<<<<<< HEAD\n": "line 2", "lockfileVersion: 9\n\ta: [": "pnpm-lock.yaml",
		"# yarn lockfile v1\n<<<<<<< HEAD\n": "line 2", "# yarn lockfile v1\na@1:\n": "no version",
		"[[package]]\nname = 'a'\nversion = '>=1'\n[metadata]\nlock-version = '2'": "exact version",
		"__metadata:\n" + strings.Repeat(strings.Repeat("- ", 1000)+"\n", 1000):    "limit of 1000000",
	} {
		if _, err := readFile(write(t, dir, "f", text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q gave %v", text, err)
		}
	}
}

func TestEntries(t *testing.T) {
	for text, want := range map[string]string{
		"npm:@s/*": "npm:@s/*", "npm:*": "npm:*", "pypi:Acme_*@1": "pypi:acme-*@1", "go:a.test/*": "go:a.test/*", "go:*": "go:*",
		"pypi:A[Y_z, x]@1": "pypi:a[x,y-z]@1", "npm:a*b": "", "npm:**": "", "npm:@*": "", "pypi:a[": "", "pypi:-*": "", "npm:a[x]": "",
	} {
		if e, err := Parse(text); (err != nil) != (want == "") || err == nil && e.String() != want {
			t.Errorf("%s gave %v, %v", text, e, err)
		}
	}
	list, _ := ParseList([]string{"npm:@s/*", "pypi:acme-*@1"})
	for p, want := range map[Package]bool{
		{NPM, "@s/a", "1.0.0"}: true, {NPM, "@sx/a", "1.0.0"}: false, {PyPI, "acme-a", "1.0"}: true, {PyPI, "acme-a", "2"}: false, {PyPI, "acme", "1"}: false,
	} {
		if list.Allows(p) != want {
			t.Errorf("%v: want %v", p, want)
		}
	}
}

func TestNPMNeeds(t *testing.T) {
	for _, c := range []struct{ spec, allowed, refused string }{
		{"^1.2.3", "1.2.3 1.9.0", "1.2.2 2.0.0 1.3.0-rc.1"},
		{"^0.2 || ~3.1", "0.2.9 3.1.4", "0.3.0 3.2.0"},
		{">= 1.0.0-rc.2 <1.1", "1.0.0-rc.10 1.0.5", "1.0.0-rc.1 1.1.0"},
		{"1.x - 2", "1.0.0 2.9.9", "3.0.0"},
		{"npm:@s/b@1.0.0", "1.0.0", "1.0.1"},
		{"latest", "0.1.0", ""},
	} {
		need, ok := NPMNeed("a", c.spec)
		for want, versions := range map[bool]string{true: c.allowed, false: c.refused} {
			for version := range strings.FieldsSeq(versions) {
				if !ok || need.Admits(version) != want {
					t.Errorf("%s, asked for %s: want %v", c.spec, version, want)
				}
			}
		}
	}
	for _, spec := range []string{"a/b", "github:a/b", "https://a.test/a.tgz", "file:a", "..", "a.tgz", "workspace:*"} {
		if need, ok := NPMNeed("a", spec); ok {
			t.Errorf("%s allows %v", spec, need)
		}
	}
}

func fuzzLock(f *testing.F, sign string) {
	for text := range locks {
		if strings.Contains(text, sign) {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		var set Set
		_, _ = set.addText(text)
		list, err := ParseList(set.Lines())
		if err != nil || len(list.patterns)+len(list.Roots) > 0 {
			t.Errorf("a file gave %q, which reads back as %v, %v", set.Lines(), list, err)
		}
	})
}

func FuzzPythonLock(f *testing.F) { fuzzLock(f, "[[package") }
func FuzzPNPMLock(f *testing.F)   { fuzzLock(f, "lockfileVersion:") }
func FuzzYarn1Lock(f *testing.F)  { fuzzLock(f, "# yarn") }
func FuzzYarnLock(f *testing.F)   { fuzzLock(f, "__metadata") }

func FuzzNeed(f *testing.F) {
	f.Add("npm:@s/b@^1.2 || 2 - 3.x")
	f.Add(`a[b] (>=1); extra == "c"`)
	f.Fuzz(func(t *testing.T, text string) {
		python, isPython := PythonNeed(text)
		npm, isNPM := NPMNeed("a", text)
		for need, ok := range map[Need]bool{python: isPython, npm: isNPM} {
			if _, err := New(need.Kind, need.Name, ""); ok && err != nil {
				t.Errorf("%q needs %v: %v", text, need, err)
			}
			need.Admits("1.0.0")
		}
	})
}
