package workspace

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// receiveText exports a made-up stream to out in a new folder, which also has a file that is protected.
func receiveText(t *testing.T, stream string) (dir string, err error) {
	dir, _ = filepath.EvalSymlinks(t.TempDir())
	if err := os.WriteFile(dir+"/canary", []byte("whole"), 0o600); err != nil {
		t.Fatal(err)
	}
	in, err := ReceiveOnHost(strings.NewReader(stream), "/inside")
	if err == nil {
		_, err = in.Export(Export{MaxBytes: 100, Protected: func(path string) bool { return path == "out/kept" }, Done: func(string, int64, string) {}}, dir+"/out")
	}
	names, _ := filepath.Glob(dir + "/*")
	if text, _ := os.ReadFile(dir + "/canary"); string(text) != "whole" || len(names) > 2 {
		t.Errorf("%q left %q, and the canary has %q", stream, names, text)
	}
	return dir, err
}

const topFolder, endFolder = `{"type": "folder"}` + "\n", `{"End": true}` + "\n"

func TestBadStreamsAreRefused(t *testing.T) {
	for stream, want := range map[string]string{
		`{"Name": "../canary", "type": "file"}` + "\n":                               "garbled",
		`{"Name": "..", "type": "folder"}` + "\n":                                    "garbled",
		`{"Name": "a", "type": "file", "size": -1}` + "\n":                           "garbled",
		`{"Name": "a", "type": "file", "size": 101}` + "\n":                          "garbled",
		`{"Name": "kept", "type": "file", "size": 101}` + "\n":                       "garbled",
		`{"Name": "a", "type": "file", "size": 9}` + "\nshort":                       "unexpected EOF",
		strings.Repeat(" ", 1<<20):                                                   "garbled",
		strings.Repeat(`{"Name": "kept", "type": "folder"}`+"\n", maxOutputs+1):      "more than",
		strings.Repeat(`{"Name": "a", "type": "link", "End": false}`+"\n", 3) + "{]": "unexpected EOF",
	} {
		dir, err := receiveText(t, topFolder+stream)
		if left, _ := os.ReadDir(dir + "/out"); err == nil || !strings.Contains(err.Error(), want) || len(left) > 0 {
			t.Errorf("%.60q: got %v and the files %v, want %q", stream, err, left, want)
		}
	}
}

func FuzzReceiveOnHost(f *testing.F) {
	f.Add(topFolder + `{"Name": "l", "type": "link", "target": ".."}` + "\n" + `{"Name": "l", "type": "folder"}` + "\n" +
		`{"Name": "canary", "type": "file", "size": 2, "mode": 3583}` + "\nhi" + endFolder + endFolder)
	f.Fuzz(func(t *testing.T, stream string) {
		dir, _ := receiveText(t, stream)
		_ = filepath.Walk(dir, func(name string, info os.FileInfo, err error) error {
			if err == nil && info.Mode()&^(os.ModeDir|os.ModePerm) != 0 {
				t.Errorf("%s has the mode %v", name, info.Mode())
			}
			return nil
		})
	})
}
