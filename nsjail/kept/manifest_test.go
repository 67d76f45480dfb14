package kept

import (
	"path"
	"testing"

	"github.com/jail/jail/rootfs"
)

func manifestWith(root, change string) []byte {
	return []byte(`{"version":1,"trees":[{"root":"` + root + `","changes":[` + change + `]}]}`)
}

const soundChange = `{"path":"a/b","new":{"type":"file","at":0}}`

func TestMalformedManifestsAreRefused(t *testing.T) {
	if _, err := ParseManifest(manifestWith("/p", soundChange)); err != nil {
		t.Fatal(err)
	}
	for _, text := range [][]byte{
		nil, []byte(`{}`), []byte(`{"version":2}`),
		manifestWith("p", soundChange),
		manifestWith("/p", `{"path":"a"}`),
		manifestWith("/p", `{"path":"../a","new":{"type":"folder"}}`),
		manifestWith("/p", `{"path":"%2e%2e/a","new":{"type":"folder"}}`),
		manifestWith("/p", `{"path":"a","new":{"type":"file"}}`),
		manifestWith("/p", `{"path":"a","new":{"type":"special"}}`),
		manifestWith("/p", `{"path":"a","new":{"type":"file","at":0,"mode":2541}}`),
	} {
		if _, err := ParseManifest(text); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(manifestWith("/p", soundChange))
	f.Fuzz(func(t *testing.T, text []byte) {
		manifest, err := ParseManifest(text)
		if err != nil {
			return
		}
		for _, tree := range manifest.Trees {
			for _, change := range tree.Changes {
				if root := string(tree.Root); !rootfs.Within(path.Dir(path.Join(root, string(change.Path))), root) {
					t.Errorf("%q leaves %q", change.Path, root)
				}
			}
		}
	})
}
