package images

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jail/jail/rootfs/image"
)

// FuzzLayer reads each line as an entry: a tar type, a name and a link's
// target. HOST stands for a folder beside the store, which must not change.
func FuzzLayer(f *testing.F) {
	f.Add("2 l HOST\n0 l/canary\n0 l/.wh..wh..opq")
	f.Add("2 a ../../../../host\n1 b a/canary\n0 b")
	f.Add("5 d\n2 d/l ..\n0 d/l/.wh.d\n2 e f/g\n0 e/h\n1 i e")
	f.Fuzz(func(t *testing.T, text string) {
		// Links climb no further than the folder that holds both.
		if strings.Count(text, "..") > 5 || strings.Contains(text, " /") {
			return
		}
		top := t.TempDir()
		host, store := filepath.Join(top, "host"), filepath.Join(top, "store")
		check := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		check(os.Mkdir(host, 0o755))
		check(os.WriteFile(host+"/canary", []byte("intact"), 0o644))
		var layer bytes.Buffer
		writer := tar.NewWriter(&layer)
		for line := range strings.Lines(strings.ReplaceAll(text, "HOST", host)) {
			if fields := append(strings.Fields(line), ""); len(fields) > 2 {
				_ = writer.WriteHeader(&tar.Header{Typeflag: fields[0][0], Name: fields[1], Linkname: fields[2]}) // tar cannot say everything
			}
		}
		job := &Job{Context: t.Context(), Store: image.Store(store), MaxBytes: 1 << 20, MaxEntries: 200, Progress: func(string) {}}
		tree, err := job.newTree()
		check(err)
		_ = tree.addTar(&layer, true) // refusing is as good as containing
		tree.close()

		left, _ := filepath.Glob(top + "/*/*/*")
		beside, _ := os.ReadDir(host)
		if content, _ := os.ReadFile(host + "/canary"); string(content) != "intact" || len(beside) != 1 || len(left) > 0 {
			t.Errorf("the canary holds %q, its folder %v, and the store %v", content, beside, left)
		}
	})
}
