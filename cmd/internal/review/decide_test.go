package review

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jail/jail/rootfs/workspace"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shell(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_AUTHOR_NAME=t", "GIT_COMMITTER_NAME=t", "EMAIL=t@example.com", "GIT_CONFIG_NOSYSTEM=1",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=maintenance.auto", "GIT_CONFIG_VALUE_0=false"}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// planOf runs a script in a copy of root, and plans the changes that it makes there.
func planOf(t *testing.T, root, script string) *plan {
	t.Helper()
	scratch, err := os.Open(t.TempDir())
	must(t, err)
	tree := &workspace.Tree{Source: root, Base: scratch, Path: "copy"}
	_, _, err = tree.Copy(os.Geteuid(), os.Getegid(), nil)
	must(t, err)
	must(t, tree.Open())
	defer tree.Close()
	run := &workspace.Run{Began: time.Now(), Trees: []*workspace.Tree{tree}}
	shell(t, scratch.Name()+"/copy", script)

	var manifest bytes.Buffer
	k := &Kept{dir: scratch, inPlace: workspace.NewKeeperInPlace(run, &manifest)}
	t.Cleanup(k.Close)
	_, err = run.Compare(k.inPlace, func(string, workspace.Change) {})
	must(t, err)
	must(t, k.inPlace.Finish())
	must(t, k.load(manifest.Bytes()))
	return k.plan(purpose{})
}

func TestDecide(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("needs git")
	}
	root, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	shell(t, root, `git init -qb main --template=; mkdir d; echo 1 >f; touch d/.envrc; git add .; git commit -qm one; echo 2 >f; git commit -qam two`)
	const (
		commit = "echo 3 >f; git commit -qam three"
		venv   = "mkdir -p v/bin v/lib; touch v/pyvenv.cfg v/bin/activate v/lib/x.py"
		object = `o() { echo .git/objects/$(git rev-parse $1 | sed 's,..,&/,'); }; `
	)
	// A case with no reason is a near miss, in which nothing is withheld.
	for _, c := range []struct{ name, script, named, why, applies, waits string }{
		{name: "the rest is applied", script: "touch a .envrc", why: ".envrc: the host may run it unasked", applies: "a", waits: ".envrc"},
		{name: "naming lifts a reason", script: "touch a .envrc", named: ".envrc", applies: ".envrc", waits: "a"},
		{name: "naming a folder above does not", script: "echo x >d/.envrc", named: "d", why: "d/.envrc: the host may run it", waits: "d/.envrc"},
		{name: "a new folder comes with its file", script: "mkdir n; touch n/a n/b", named: "n/a", applies: "n n/a", waits: "n/b"},
		{name: "a folder that is not emptied", script: "rm -r d", why: "d: something in it is held back", waits: "d"},
		{name: "an environment", script: venv, why: "v: an environment lands whole", waits: "v/lib/x.py"},
		{name: "an environment by name", script: venv, named: "v", applies: "v/lib/x.py v/bin/activate"},
		{name: "packages with no program", script: "mkdir node_modules; touch node_modules/x.js", applies: "node_modules/x.js"},

		{name: "a commit", script: commit, applies: "f .git/index .git/refs/heads/main"},
		{name: "a commit and a config", script: commit + "; git config a.b c", why: ".git/config: it is not history", applies: ".git/index", waits: ".git/config"},
		{name: "alternates", script: "touch .git/objects/info/alternates", named: ".git/objects", why: ".git/objects/info/alternates: it is not history"},
		{name: "part of a commit", script: commit, named: ".git/refs", why: ".git: its history lands whole", waits: ".git/refs/heads/main"},
		{name: "a removed repository", script: "rm -rf .git", why: ".git: it would remove the repository", waits: ".git/HEAD"},
		{name: "a pointer", script: "echo gitdir: ../x >d/.git", why: "d/.git: it would point git at another"},
		{name: "a new worktree", script: "git worktree add -q ../w", why: ".git/worktrees/w: it is the git folder of a new worktree"},
		{name: "a symlink in the history", script: "ln -s main .git/refs/heads/l", why: "git makes no links there"},
		{name: "a stray file", script: "touch .git/objects/x", why: "git leaves no such file"},
		{name: "a stray folder", script: "mkdir .git/objects/x", why: "git makes no such folder"},
		{name: "a leftover lock", script: "touch .git/index.lock", applies: ".git/index.lock"},
		{name: "reftables", script: "mkdir .git/reftable", why: "the repository keeps its refs in files"},
		{name: "an unusable mode", script: "chmod 500 .git/refs/tags", why: "its mode would keep git from using it"},
		{name: "a rewritten object", script: object + "cp -f $(o HEAD~:f) $(o HEAD:f)", why: "git never rewrites it"},
		{name: "a forged object", script: object + commit + "; cp -f $(o HEAD~:f) $(o HEAD:f)", why: "its content does not match its name"},
		{name: "a missing object", script: object + commit + "; rm -f $(o HEAD:f)", why: "would be missing"},
		{name: "a deleted object", script: object + "rm -f $(o HEAD~:f)", why: "would be deleted while it is in use"},
		{name: "a repack", script: "git gc -q", applies: ".git/packed-refs"},
		{name: "a shallow history", script: "git rev-parse HEAD >.git/shallow", why: "it changes where git takes the history to begin"},
		{name: "a replacement", script: "git replace HEAD:f HEAD~:f", why: "git would show one object in place of another"},
		{name: "a broken ref", script: "echo x >.git/refs/heads/b", why: "would be a broken ref"},
		{name: "a broken reflog", script: "echo x >>.git/logs/HEAD", why: "the reflog of HEAD would be broken"},
		{name: "a false peeled tag", script: `printf '%s refs/tags/v\n^%s\n' $(git rev-parse HEAD HEAD~) >.git/packed-refs`, why: "it misstates where refs/tags/v leads"},
		{name: "a tag", script: "git tag -am v v", applies: ".git/refs/tags/v"},
		{name: "a damaged index", script: "echo x >.git/index", why: "it cannot be checked"},
		{name: "a hidden change", script: "git update-index --assume-unchanged f", why: "it makes git overlook f"},
		{name: "staged but not shown", script: "echo x >f; git add f; echo 2 >f", why: "it stages f with content that the diff does not show"},
		{name: "edited after git add", script: "echo x >f; git add f; echo y >f", applies: "f .git/index"},
		{name: "staged and withheld", script: "touch .envrc; git add .envrc", why: "it stages .envrc, which is held back", waits: ".git/index"},
		{name: "committed but not staged", script: commit + "; git checkout -q HEAD~ -- f", why: "it commits f with content that is not staged"},
		{name: "a stopped merge", script: "git rev-parse HEAD~ >.git/MERGE_HEAD; echo x >f; touch new", why: "f: git changed it, so it waits", applies: "new", waits: "f .git/MERGE_HEAD"},
		{name: "a reset", script: "git reset -q --hard HEAD~", applies: "f .git/refs/heads/main"},
		{name: "a reset without its files", script: "git reset -q --hard HEAD~", named: ".git", why: "git changed files along with it", waits: ".git/refs/heads/main"},
	} {
		t.Run(c.name, func(t *testing.T) {
			p, chosen := planOf(t, root, c.script), choice{}
			for name := range strings.FieldsSeq(c.named) {
				chosen[root+"/"+name] = true
			}
			d := p.decide(chosen)
			var got string
			for _, note := range d.reasonsFor(p.changes) {
				got += p.short(note.Path) + ": " + note.Why + "\n"
			}
			if (got == "") != (c.why == "") || !strings.Contains(got, c.why) {
				t.Errorf("got %q, want %q", got, c.why)
			}
			for want, names := range map[bool]string{true: c.applies, false: c.waits} {
				for name := range strings.FieldsSeq(names) {
					if name = root + "/" + name; p.at[name] == nil || d.applying[name] != want {
						t.Errorf("%s: changed is %t and applied is %t", p.short(name), p.at[name] != nil, d.applying[name])
					}
				}
			}
		})
	}
}
