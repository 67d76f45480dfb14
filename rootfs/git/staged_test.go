package git

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func FuzzStaged(f *testing.F) {
	f.Add([]byte("DIRC\x00\x00\x00\x02\x00\x00\x00\x01" + string(make([]byte, 62)) + "a\x00" + "link\x00\x00\x00\x00" + string(make([]byte, 20))))
	f.Add([]byte("DIRC\x00\x00\x00\x04\xff\xff\xff\xff" + string(make([]byte, 200))))
	f.Fuzz(func(t *testing.T, index []byte) {
		if staged := stagedWith(index, SHA1); len(staged) > len(index) || staged != nil && !SameIndex(index, index) {
			t.Errorf("%q gave %q", index, staged)
		}
	})
}

func TestSameIndex(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("needs git")
	}
	for _, format := range []string{"sha1 2", "sha1 4", "sha256 2"} {
		t.Run(format, func(t *testing.T) {
			dir := t.TempDir()
			after := func(script string) []byte {
				cmd := exec.Command("sh", "-ec", "set -- "+format+"; "+script)
				cmd.Dir = dir
				if out, err := cmd.CombinedOutput(); err != nil {
					t.Fatalf("%s: %v\n%s", script, err, out)
				}
				index, err := os.ReadFile(filepath.Join(dir, ".git/index"))
				if err != nil {
					t.Fatal(err)
				}
				return index
			}
			index := after("git init -q --object-format=$1; touch a ab b new; git add a ab b; git add -N new; git update-index --index-version $2")
			refreshed := after("touch -d @1000 a ab; git add a ab")
			if string(index) == string(refreshed) || !SameIndex(index, refreshed) {
				t.Error("a refresh did not happen, or counts as a change")
			}
			for _, edit := range []string{"echo x >b; git add b", "chmod +x b; git add b", "git mv b c", "git update-index --skip-worktree c"} {
				if before := after("true"); SameIndex(before, after(edit)) {
					t.Errorf("%s counts as no change", edit)
				}
			}
		})
	}
}

// Pending changes store a hash of these bytes.
func TestTheLayoutOfStaged(t *testing.T) {
	id := SHA1.NameOf("blob", nil)
	entry := Entry{Name: "a", Mode: ModeFile, ID: id, Stat: [36]byte{1, 2, 3}}
	body, _ := cutChecksum((&Index{version: 2, Entries: []Entry{entry}}).Encode(SHA1), SHA1)
	const required = "link\x00\x00\x00\x01x"
	got, _ := Staged([]byte(string(body) + "TREE\x00\x00\x00\x01y" + required + strings.Repeat("s", int(SHA1))))
	if want := "\x00\x00\x00\x01" + "\x00\x00\x81\xa4" + string(id) + "\x00\x01a\x00" + required; string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
