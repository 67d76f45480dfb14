package main

import (
	"strings"
	"testing"
)

func TestReport(t *testing.T) {
	const (
		pass = `{"Action":"pass","Package":"p","Test":"TestA"}` + "\n"
		skip = `{"Action":"output","Package":"p","Test":"TestB","Output":"needs node\n"}
{"Action":"skip","Package":"p","Test":"TestB"}` + "\n"
		fail = `{"Action":"output","Package":"p","Test":"TestC","Output":"got 3\n"}
{"Action":"fail","Package":"p","Test":"TestC"}` + "\n"
		hang = `{"Action":"output","Package":"p","Test":"TestD","Output":"panic: test timed out\n"}
{"Action":"fail","Package":"p"}` + "\n"
		unbuilt = `{"Action":"build-output","Output":"undefined: x\n"}
{"Action":"fail","Package":"q"}` + "\n"
		noTests = `{"Action":"skip","Package":"r"}` + "\n"
	)
	for _, tc := range []struct {
		name, events string
		ci, ok       bool
		shows        string
	}{
		{"a package with no tests is no skip", pass + noTests, true, true, "1 passed, 0 failed, 0 skipped"},
		{"a skip is named", pass + skip, false, true, "needs node"},
		{"a skip fails CI", pass + skip, true, false, "needs node"},
		{"a failure", pass + fail, false, false, "got 3"},
		{"a test that never ends", pass + hang, false, false, "timed out"},
		{"a build error", pass + unbuilt, false, false, "undefined: x"},
		{"nothing ran", "go: no such package\n", false, false, "no such package"},
	} {
		var out strings.Builder
		if ok := report(&out, strings.NewReader(tc.events), tc.ci); ok != tc.ok || !strings.Contains(out.String(), tc.shows) {
			t.Errorf("%s: passed = %v, want %v and a mention of %q in:\n%s", tc.name, ok, tc.ok, tc.shows, &out)
		}
	}
}
