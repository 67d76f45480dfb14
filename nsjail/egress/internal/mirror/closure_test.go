package mirror

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
)

// A fakeCatalog has each project in versions from newest down to 1.
type fakeCatalog struct {
	newest   int
	requires func(name, version string) (string, error)
}

func (f fakeCatalog) releases(p allowlist.Package) (releases []release, _ error) {
	for version := f.newest; version > 0; version-- {
		releases = append(releases, release{Package: at(p, fmt.Sprint(version))})
	}
	return releases, nil
}

func (f fakeCatalog) needs(r release) (needs []allowlist.Need, _ error) {
	text, err := f.requires(r.Name, r.Version)
	for requirement := range strings.FieldsSeq(text) {
		need, _ := allowlist.PythonNeed(requirement)
		needs = append(needs, need)
	}
	return needs, err
}

func python(name, version string) allowlist.Package {
	return allowlist.Package{Kind: allowlist.PyPI, Name: name, Version: version}
}

// closureOf returns the closure of the project app, a way to ask it, and its warnings.
func closureOf(t *testing.T, version string, catalog fakeCatalog) (c *closure, has func(name, version string) bool, warnings *strings.Builder) {
	warnings = new(strings.Builder)
	c = newClosure(catalog, func(warning string) { warnings.WriteString(warning) })
	c.extend([]allowlist.Entry{{Package: python("app", version)}})
	return c, func(name, version string) bool {
		return c.search(t.Context(), python(name, version), exhaustive, func(need allowlist.Package) bool { return need.Admits(version) })
	}, warnings
}

func TestAChosenVersionHoldsAgainstACycle(t *testing.T) {
	_, has, _ := closureOf(t, "1", fakeCatalog{2, func(name, version string) (string, error) {
		return map[string]string{"app1": "plugin<2", "app2": "later", "plugin1": "app", "plugin2": "later"}[name+version], nil
	}})
	if !has("plugin", "1") || has("plugin", "2") || has("app", "2") || has("later", "1") {
		t.Error("want app 1 and plugin 1 alone")
	}
}

func TestAnOldReleaseCountsOnceItIsTaken(t *testing.T) {
	c, has, _ := closureOf(t, ">1", fakeCatalog{maxOlder + 5, func(name, version string) (string, error) {
		return map[string]string{"app1": "outside", "app2": "old"}[name+version], nil
	}})
	before := has("old", "1")
	c.take(release{Package: python("app", "2")})
	c.take(release{Package: python("app", "1")})
	if before || !has("old", "1") || has("outside", "1") {
		t.Error("want the needs of version 2 once it is taken, and never those of version 1")
	}
}

func TestAClosureIsBounded(t *testing.T) {
	for newest, want := range map[int]string{1: "limit of 10000 packages", 3: "after 2000 fetches"} {
		var reads atomic.Int64
		c, has, warnings := closureOf(t, "", fakeCatalog{newest, func(_, version string) (string, error) {
			n := reads.Add(1)
			if newest > 1 && version == fmt.Sprint(newest) {
				return "", nil
			}
			return fmt.Sprintf("a%d b%[1]d", n), nil
		}})
		if has("other", "1") || len(c.needs) > maxDependencies || !strings.Contains(warnings.String(), want) {
			t.Errorf("an endless tree gave %d packages, and %.200q", len(c.needs), warnings)
		}
	}
}

func TestAFailedFetchIsTriedAgain(t *testing.T) {
	var failed atomic.Bool
	_, has, warnings := closureOf(t, "1", fakeCatalog{1, func(string, string) (string, error) {
		if !failed.Swap(true) {
			return "", errors.New("status 503")
		}
		return "lib", nil
	}})
	if !has("lib", "1") || !strings.Contains(warnings.String(), "status 503") {
		t.Errorf("want lib and a warning, got %q", warnings)
	}
}

func TestTheListGrowsWhileRequestsRun(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"versions": {"1.0.0": {"dependencies": {"lib": "1"}, "dist": {"tarball": "/blob"}}}}`)
	}))
	defer upstream.Close()
	t.Setenv("npm_config_userconfig", "/dev/null")
	t.Setenv("npm_config_registry", upstream.URL)
	t.Setenv("GOPROXY", "off")
	list := func(lines ...string) *allowlist.List { list, _ := allowlist.ParseList(lines); return list }
	m, err := New(list(), true, Host{Transport: new(http.Transport), Refuse: func(_, _ string) {}, Warn: func(string) {}})
	if err != nil {
		t.Fatal(err)
	}
	state := func() string {
		w := httptest.NewRecorder()
		m.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/lib", nil))
		return fmt.Sprint(w.Code, m.ServesName("registry.yarnpkg.com"))
	}
	states := []string{state()}
	var requests sync.WaitGroup
	for range 8 {
		requests.Go(func() { state() })
	}
	if err := m.Allow(list("npm:app with its dependencies")); err != nil {
		t.Fatal(err)
	}
	requests.Wait()
	if err := m.Allow(list("go:a.test/b")); err == nil || !strings.Contains(err.Error(), "GOPROXY") {
		t.Errorf("unusable settings gave %v", err)
	}
	states = append(states, state())
	_ = m.Allow(list("npm:app"))
	if states = append(states, state()); !slices.Equal(states, []string{"403 false", "200 true", "403 true"}) {
		t.Errorf("got %q", states)
	}
}
