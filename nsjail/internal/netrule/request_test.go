package netrule

import (
	"math/rand/v2"
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"
)

func TestRequestRules(t *testing.T) {
	for _, c := range []struct{ rule, allowed, refused string }{
		{"https://a.test", "/", "/a"},
		{"https://a.test/a/**", "/a /a/ /a/b/c /a/b%2Fc", "/ /ab /b/a /a%2Fb"},
		{"https://a.test/a/*", "/a/b /a/* /a/b;c", "/a /a/ /a/b/ /a/b/c /a/b%2Fc /a/b%5Cc /a/b%252Fc"},
		{"https://a.test/**/z/**/z", "/z/z /a/z/z/b/z", "/z /z/a /z/z/"},
		{"https://a.test/%2A/é/@a%2fb", "/*/%c3%a9/%40a%2Fb", "/x/%C3%A9/@a%2Fb /*/%C3%A9/@a/b"},
	} {
		rule, err := ParseRequestRule(c.rule)
		if err != nil {
			t.Fatal(err)
		}
		for want, paths := range map[bool]string{true: c.allowed, false: c.refused} {
			for escaped := range strings.FieldsSeq(paths) {
				normal, _ := NormalPath(escaped)
				if got := (RequestRules{rule}).Allow(Request{Target{"a.test", 443}, "https", "GET", normal}); got != want {
					t.Errorf("%s allows %s: %v", c.rule, escaped, got)
				}
			}
		}
	}
	for _, bad := range []string{
		"", "GET", "a.test/x", "ftp://a.test/", "https://", "https://a.test/a b", "https://a.test/?q", "https://u:p@a.test/", "https://a.test/*.json",
		"TRACE https://a.test/", "https://a.test/%", "https://a.test/..%2f", "https://a.test" + strings.Repeat("/a", 100),
	} {
		if rule, err := ParseRequestRule(bad); err == nil {
			t.Errorf("%q is taken for %v", bad, rule)
		}
	}
}

// checkPath holds NormalPath against Go's own parser, as a server would use that.
func checkPath(t *testing.T, escaped string) (accepted bool) {
	normal, err := NormalPath(escaped)
	if err != nil {
		return false
	}
	seen, err := url.ParseRequestURI(normal)
	if err != nil || seen.EscapedPath() != normal || seen.RawQuery != "" || seen.Host != "" {
		t.Fatalf("%q became %q, which Go reads as %#v, %v", escaped, normal, seen, err)
	}
	if again, _ := NormalPath(normal); again != normal || new(url.URL).ResolveReference(seen).EscapedPath() != normal {
		t.Fatalf("%q became %q, which is not final", escaped, normal)
	}
	// Where no slash is escaped, it is the file that Go's server would have found.
	if decoded, _ := url.PathUnescape(escaped); !strings.Contains(strings.ToLower(escaped), "%2f") && path.Clean(decoded) != path.Clean(seen.Path) {
		t.Fatalf("%q is %q to Go, and became %q", escaped, path.Clean(decoded), normal)
	}
	request := Request{Target{"a.test", 443}, "https", "GET", normal}
	for text, meaning := range map[string]string{"/a/**": `^/a(/|$)`, "/a/*/b": `^/a/[^/]+/b$`, "/**/b": `/b$`} {
		rule, _ := ParseRequestRule("https://a.test" + text)
		allowed, matches := RequestRules{rule}.Allow(request), regexp.MustCompile(meaning).MatchString(path.Clean(seen.Path))
		if allowed && !matches || matches && !allowed && !strings.Contains(normal, "%") && !strings.HasSuffix(normal, "/") {
			t.Fatalf("%s allows %q, which is %q to Go: %v", text, normal, path.Clean(seen.Path), allowed)
		}
	}
	if hint := request.Hint(); hint != "" {
		rule, err := ParseRequestRule(strings.Trim(strings.TrimPrefix(hint, "--allow-url "), "'"))
		if err != nil || !(RequestRules{rule}).Allow(request) || strings.Count(hint, "'") != 2 || strings.Contains(hint, "*") {
			t.Fatalf("%q gets the hint %s: %v", normal, hint, err)
		}
	}
	return true
}

func TestWhatIsJudgedIsWhatGoSees(t *testing.T) {
	pieces := strings.Fields(`/ / / / a a b b . .. %2e %2E %2f %2F %5c \ %25 %61 ; * ' ? # % é %00 %20 + : @`)
	random, accepted := rand.New(rand.NewPCG(1, 2)), 0
	for range 20_000 {
		escaped := "/"
		for range random.IntN(10) {
			escaped += pieces[random.IntN(len(pieces))]
		}
		if checkPath(t, escaped) {
			accepted++
		}
	}
	if accepted < 5000 {
		t.Errorf("only %d paths were accepted", accepted)
	}
}

func FuzzNormalPath(f *testing.F) {
	f.Add("/a/./%2e%2e/a//x%2Fy/b")
	f.Fuzz(func(t *testing.T, escaped string) { checkPath(t, escaped) })
}

func FuzzParseRequestRule(f *testing.F) {
	f.Add("get,POST https://*.a.test:8443/a/*/**")
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := ParseRequestRule(text)
		if err != nil {
			return
		}
		if again, err := ParseRequestRule(rule.String()); err != nil || again.String() != rule.String() || again.Rule != rule.Rule {
			t.Errorf("%q is %v, which is read as %v, %v", text, rule, again, err)
		}
	})
}
