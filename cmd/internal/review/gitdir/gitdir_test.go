package gitdir

import (
	"bytes"
	"crypto/sha1"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/rootfs/git"
)

// memory is files by their paths.
type memory map[string][]byte

type memoryFile struct {
	*bytes.Reader
	io.Closer
}

func (m memory) Open(name string) (File, error) {
	if content, found := m[name]; found {
		return memoryFile{bytes.NewReader(content), io.NopCloser(nil)}, nil
	}
	return nil, fs.ErrNotExist
}

func (m memory) List(folder string) (names []string, _ error) {
	for name := range m {
		if rest, within := strings.CutPrefix(name, folder+"/"); within {
			names = append(names, strings.SplitAfter(rest, "/")[0])
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// runGit runs a script in dir, and returns what it prints and the git folder that it leaves, as /g.
func runGit(t testing.TB, dir, script string) (string, memory) {
	t.Helper()
	if _, err := exec.LookPath("git"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("needs git")
	}
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_AUTHOR_NAME=t", "GIT_COMMITTER_NAME=t", "EMAIL=t@example.com"}
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v", script, err)
	}
	files, top := memory{}, os.DirFS(filepath.Join(dir, ".git"))
	err = fs.WalkDir(top, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files["/g/"+name], err = fs.ReadFile(top, name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return string(out), files
}

func TestIndexesReadAndWriteAsGitDoes(t *testing.T) {
	const edits = "; git rm -qf d/1??; for f in d/2* d/77; do echo x >$f; done; touch new later; git add new d; git add -N later"
	for name, script := range map[string]string{
		"plain":     "true" + edits,
		"version 4": "git update-index --index-version 4" + edits,
		"split":     "git config splitIndex.maxPercentChange 100; git update-index --split-index" + edits,
		"sparse":    "git commit -qm one; git sparse-checkout set --sparse-index other",
	} {
		for format, h := range map[string]git.Hash{"sha1": git.SHA1, "sha256": git.SHA256} {
			t.Run(name+" "+format, func(t *testing.T) {
				const listing = "git ls-files --sparse -s"
				dir := t.TempDir()
				want, files := runGit(t, dir, "git init -qb main --object-format="+format+"; mkdir d; (cd d; touch $(seq 300) $(printf %0200d 0)); git add d;"+script+";"+listing)
				index, err := ReadIndex(files, "/g", HashIn(files["/g/config"]))
				if err != nil {
					t.Fatal(err)
				}
				var got strings.Builder
				for _, e := range index.Entries {
					fmt.Fprintf(&got, "%06o %s %d\t%s\n", e.Mode, e.ID, e.Stage, e.Name)
				}
				if got.String() != want {
					t.Errorf("read\n%s\nbut git lists\n%s", &got, want)
				}
				status, _ := runGit(t, dir, "git status -s")
				if err := os.WriteFile(dir+"/.git/index", index.Encode(h), 0o644); err != nil {
					t.Fatal(err)
				}
				if again, _ := runGit(t, dir, listing+"; git status -s"); again != want+status {
					t.Errorf("once it is written, git lists\n%s", again)
				}
			})
		}
	}
}

// packed makes a pack with deltas, and returns its name and the number of objects.
func packed(t testing.TB, byOffset bool) (files memory, name string, count int) {
	out, files := runGit(t, t.TempDir(), fmt.Sprintf(`git init -qb main; for i in 300 301 302 303; do seq $i >f; git add f; git commit -qm $i; done
git -c repack.useDeltaBaseOffset=%t repack -qad; git verify-pack -v .git/objects/pack/*.idx | grep -q 'chain length'; ls .git/objects/pack/*.idx`, byOffset))
	return files, "/g/objects/pack/" + strings.TrimSuffix(path.Base(out), ".idx\n"), 12
}

func TestEveryByteOfAPackIsChecked(t *testing.T) {
	for _, byOffset := range []bool{true, false} {
		files, name, count := packed(t, byOffset)
		if ids, err := OpenStore(files, "/g/objects", git.SHA1).VerifyPack(name); err != nil || len(ids) != count {
			t.Fatalf("%d objects: %v", len(ids), err)
		}
		for _, extension := range []string{".pack", ".idx"} {
			sound, soundIndex := files[name+extension], files[name+".idx"]
			for i := range len(sound) - int(git.SHA1) {
				files[name+extension] = slices.Clone(sound)
				files[name+extension][i] ^= 1
				if extension == ".pack" {
					files[name+".idx"] = slices.Clone(soundIndex)
					copy(files[name+".idx"][len(soundIndex)-2*int(git.SHA1):], reseal(files[name+".pack"]))
				}
				reseal(files[name+".idx"])
				if _, err := OpenStore(files, "/g/objects", git.SHA1).VerifyPack(name); err == nil {
					t.Errorf("byte %d of the %s can change", i, extension)
				}
			}
			files[name+extension], files[name+".idx"] = sound, soundIndex
		}
	}
}

// reseal mends a file's checksum, as a forger would, and returns it.
func reseal(content []byte) []byte {
	end := max(len(content)-int(git.SHA1), 0)
	sum := sha1.Sum(content[:end])
	copy(content[end:], sum[:])
	return content[end:]
}

func reftable(table []byte) memory {
	return memory{"/g/reftable/tables.list": []byte("1.ref\n"), "/g/reftable/1.ref": table}
}

// Git 2.56 wrote the table, with blocks of 200 bytes so that it has every kind: HEAD, main, b1 to b40 and a tag.
func indexedTable(t testing.TB) []byte {
	table, err := os.ReadFile("testdata/indexed.ref")
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func TestReftable(t *testing.T) {
	table := indexedTable(t)
	refs, err := ReadReftable(reftable(table), "/g", git.SHA1)
	main := refs.Values["refs/heads/main"].ID
	if err != nil || len(refs.Values) != 43 || refs.Values["HEAD"].Target != "refs/heads/main" || main == "" ||
		refs.Values["refs/tags/v"].Peeled != main || len(refs.Logs["refs/heads/b40"]) != 1 || refs.Logs["refs/heads/b40"][0].New != main {
		t.Fatalf("%v: %v", refs, err)
	}
	// The first block's size is at byte 25, and it ends with its last restart point and their count.
	size := (&cursor{rest: table[25:]}).number(3)
	for what, at := range map[string]int{"a restart point": size - 3, "a key of the index": bytes.Index(table, []byte("\x00i\x00")) + 12} {
		forged := slices.Clone(table)
		forged[at]++
		if _, err := ReadReftable(reftable(forged), "/g", git.SHA1); err == nil {
			t.Errorf("%s can lead elsewhere", what)
		}
	}
}

func TestATreeThatStandsForTooMuchIsRefused(t *testing.T) {
	id, files := runGit(t, t.TempDir(), `git init -qb main; tree=$(git mktree </dev/null); long=$(printf %0250d 0)
for i in $(seq 40); do tree=$(printf '040000 tree %s\t%s\n' $tree a$long $tree b$long | git mktree); done
echo $tree | git pack-objects -q --revs .git/objects/pack/pack >/dev/null; printf $tree`)
	if _, err := OpenStore(files, "/g/objects", git.SHA1).Flatten([]git.Entry{{Mode: git.ModeTree, ID: git.SHA1.Parse(id)}}); err != git.ErrTooLarge {
		t.Errorf("got %v", err)
	}
}

func FuzzRefs(f *testing.F) {
	f.Add(indexedTable(f))
	f.Add([]byte("# pack-refs with: sorted\n" + strings.Repeat("1", 40) + " refs/a\n^" + strings.Repeat("2", 40) + "\n"))
	f.Fuzz(func(t *testing.T, content []byte) {
		tabled, _ := ReadReftable(reftable(content), "/g", git.SHA1)
		filed, _ := ReadRefs(memory{"/g/packed-refs": content, "/g/HEAD": content, "/g/logs/HEAD": content}, "/g", git.SHA1)
		if len(tabled.Values)+len(filed.Values) > len(content)+1 {
			t.Errorf("%d bytes gave %v and %v", len(content), tabled, filed)
		}
	})
}

// FuzzPack reads objects with no check first, as a review does of a pack that it goes on to hold back.
func FuzzPack(f *testing.F) {
	files, name, _ := packed(f, true)
	f.Add(files[name+".pack"], files[name+".idx"])
	f.Fuzz(func(t *testing.T, data, index []byte) {
		files := memory{name + ".pack": data, name + ".idx": index}
		store := OpenStore(files, "/g/objects", git.SHA1)
		_, verified := store.VerifyPack(name)
		ids, _ := PackedIDs(files, name, git.SHA1)
		for _, id := range ids {
			if o, err := store.read(id); verified == nil && (err != nil || git.SHA1.NameOf(o.kind, o.content) != id) {
				t.Errorf("%s passed, and reads otherwise: %v", id, err)
			} else if err == nil {
				_, _ = store.links(o)
			}
		}
	})
}
