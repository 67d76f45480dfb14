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
		ranNone = `{"Action":"output","Package":"s","Output":"no sandbox starts here\n"}
{"Action":"pass","Package":"s"}` + "\n"
		noSubtest = `{"Action":"pass","Package":"u","Test":"TestE"}
{"Action":"output","Package":"u","Output":"testing: warning: no tests to run\n"}
{"Action":"pass","Package":"u"}` + "\n"
	)
	plain, ci, search := rules{}, rules{skipsFail: true}, rules{search: true}
	for _, tc := range []struct {
		name, events string
		rules        rules
		ok           bool
		shows        string
	}{
		{"a package with no tests is no skip", pass + noTests, ci, true, "1 passed, 0 failed, 0 skipped"},
		{"a skip is named", pass + skip, plain, true, "needs node"},
		{"a skip fails CI", pass + skip, ci, false, "needs node"},
		{"a failure", pass + fail, plain, false, "got 3"},
		{"a test that never ends", pass + hang, plain, false, "timed out"},
		{"a build error", pass + unbuilt, plain, false, "undefined: x"},
		{"nothing ran", "go: no such package\n", plain, false, "no such package"},
		{"everything was skipped", skip, plain, false, "no selected test passed"},
		{"a package ran none of its tests", pass + ranNone, plain, false, "no sandbox starts here\nFAIL\ts\tran no test"},
		{"a pattern matches no subtest", pass + noSubtest, plain, false, "FAIL\tu\tran no test"},
		{"a search matches in one package", pass + ranNone, search, true, "1 passed"},
		{"a search matches nowhere", ranNone + noSubtest, search, false, "no selected test passed"},
	} {
		var out strings.Builder
		if ok := report(&out, strings.NewReader(tc.events), tc.rules); ok != tc.ok || !strings.Contains(out.String(), tc.shows) {
			t.Errorf("%s: passed = %v, want %v and a mention of %q in:\n%s", tc.name, ok, tc.ok, tc.shows, &out)
		}
	}
}
