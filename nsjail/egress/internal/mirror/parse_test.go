package mirror

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
)

func TestParseNPMPath(t *testing.T) {
	for text, want := range map[string]string{
		"/a": "a ", "/@s/a": "@s/a ", "/a/-/a-1.0.0-rc.1.tgz": "a 1.0.0-rc.1", "/api/npm/@s/a/-/@s/a-1.0.0.tgz": "@s/a 1.0.0",
		"/a/1.0.0": "a 1.0.0", "/@s/a/latest": "@s/a latest", "/a/-/b-1.0.0.tgz": " ", "/-/npm/v1/keys": " ", "/download/@o/p/1.0.0/abcdef": "@o/p 1.0.0",
	} {
		name, version := allowlist.NPMTarball(text)
		if name == "" {
			name, version = parseNPMPath(text)
		}
		if name+" "+version != want {
			t.Errorf("%s gave %q and %q", text, name, version)
		}
	}
}

func TestSettings(t *testing.T) {
	t.Setenv("TOKEN", "t")
	for _, c := range [][2]any{
		{parsePipConf("; x\n[global]\nIndex_URL: https://a.test\nextra-index-url =\n  b\n  c\n[install]\n cert = d\n"),
			"map[global.extra-index-url:b c global.index-url:https://a.test install.cert:d]"},
		{parseAssignments("# a=b\n registry = \"https://a.test/#\" \n//a.test/:_auth=eA== ; why\n"), "map[//a.test/:_auth:eA== registry:https://a.test/#]"},
		{parseNetrc("# machine x\nmachine a.test\n password p\n login u\ndefault login d password d"), "map[a.test:Basic dTpw]"},
		{expandBraces("${TOKEN}$TOKEN${TOKEN?}${"), "t$TOKENt${"},
	} {
		if got := fmt.Sprint(c[0]); got != c[1] {
			t.Errorf("got %s, want %s", got, c[1])
		}
	}
}

func TestNPMCredentialsStayWithTheirRegistry(t *testing.T) {
	registry, _ := url.Parse("https://a.test/repo")
	n := &npmUpstream{
		registries: map[string]*url.URL{"": registry},
		values:     map[string]string{"//a.test/repo/:_authToken": "repo", "//b.test/x/:_authToken": "x"},
	}
	for text, want := range map[string]string{
		"https://a.test/repo/p": "Bearer repo", "https://a.test/blobs/p": "Bearer repo", "https://b.test/x/p": "Bearer x",
		"http://a.test/repo/p": "", "https://a.test:444/repo/p": "", "https://b.test/xy": "", "https://c.test/repo/p": "",
	} {
		if address, _ := url.Parse(text); n.authorize(address) != want {
			t.Errorf("%s got %q", text, n.authorize(address))
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"a.test/!b/@v/v1.0.0.zip", "/a/-/a-1.0.0.tgz", `<base href="/x/"><a href="a-1.zip#md5=0">`, "[a]\nb='c\n d", "machine a"} {
		f.Add(seed)
	}
	base, _ := url.Parse("https://a.test/simple/a/")
	f.Fuzz(func(t *testing.T, text string) {
		parseNPMPath(text)
		parsePipConf(text)
		parseAssignments(text)
		parseNetrc(text)
		parseCoreMetadata(text)
		parseEggRequires(text)
		for _, name := range []string{"a-1.whl", "a-1.tar.gz", "a-1.tar"} {
			_, _ = parsePythonArchive("a", name, []byte(text))
		}
		_, _ = parsePythonIndex(&page{[]byte(text), "text/html", base})
		if request, err := parseGoPath(text); err == nil {
			name, _, _ := strings.Cut(text, "/@")
			if got := base.JoinPath(request.proxyPath()); !strings.HasPrefix(got.Path, base.Path+name+"/@") || slices.Contains(strings.Split(got.Path, "/"), "..") {
				t.Errorf("%q would ask for %v", text, got)
			}
		}
	})
}
