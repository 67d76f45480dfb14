package files

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// repository leaves a script in p, whose branches main and side disagree about f.
// keep runs a script on it, held applies and lists what waits, and state is all that git shows.
const repository = `
mkdir p; cd p; $G init -q $FORMAT; git config user.name t; git config user.email t@example.com
mkdir d; echo 1 >f; seq 500 >d/g; git add .; git commit -qm one
git checkout -qb side; echo side >f; git commit -qam side; git checkout -q main; echo main >f; git commit -qam main
export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'
keep() { $J --cow . --keep --env GIT_AUTHOR_DATE="$GIT_AUTHOR_DATE" --env GIT_COMMITTER_DATE="$GIT_COMMITTER_DATE" bash -c "$1" >/dev/null 2>&1; }
held() { $JCTL apply --json last "$@" 2>/dev/null | jq -r --arg top "$PWD/" '[.held[].path | ltrimstr($top)] | join(" ")'; }
notes() { $JCTL diff --stat last 2>&1 >/dev/null | sed -E 's/^jailctl: //; s/[0-9a-f]{12}/ID/g'; }
state() { git status -b --porcelain; git status | head -1; git ls-files -sv; git show-ref --head -d; git stash list; git log --format='%T %s'; git fsck --no-dangling; } 2>&1
`

func inRepository(t *testing.T, cases []harness.Case) {
	for i := range cases {
		cases[i].Needs, cases[i].Script = append(cases[i].Needs, "git", "jq"), repository+cases[i].Script
	}
	run(t, cases)
}

// likeOutside runs a script in a copy of p, and in the sandbox. After it, same compares the two.
func likeOutside(script string) string {
	return `cp -a . ../want; script=$(cat <<'END'` + "\n" + script + "\nEND\n" + `); (cd ../want; bash -c "$script" >/dev/null 2>&1); keep "$script"
same() { diff <(state) <(cd ../want; state) && diff -r -x .git . ../want && echo same; }
`
}

func TestOrdinaryGitWorkLands(t *testing.T) {
	const work = `echo 2 >f; echo new >n; ln -s f l; git rm -q d/g; git add .; git commit -qm two; git tag -am v1 v1; git checkout -qb next
seq 600 >big; git add big; git commit -qm three; seq 601 >big; git commit -qam four; git branch -qD side; git gc -q --prune=now; echo 3 >f; git commit -qam five`
	lands := func(name, before, script string) harness.Case {
		return harness.Case{Name: name, Script: before + "\n" + likeOutside(script) + `$JCTL apply last 2>&1 >/dev/null; same; $JCTL diff --list`, Want: "same"}
	}
	inRepository(t, []harness.Case{
		lands("commits, branches and gc", "", work),
		lands("on packed history, with every cache", "git repack -qadb --write-midx; git commit-graph write --reachable; git pack-refs --all",
			work+"; git reflog expire --expire=now --all; git gc -q --prune=now; git repack -qadb --write-midx; git commit-graph write --reachable --split"),
		lands("in SHA-256", "cd ..; rm -rf p; FORMAT=--object-format=sha256"+repository, work),
		lands("with a split index of version 4", "git update-index --index-version 4 --split-index; git config splitIndex.maxPercentChange 100", work),
		lands("in a sparse checkout", "git sparse-checkout set --sparse-index other", "echo 2 >f; git commit -qam two; git gc -q"),
		lands("a merge, a stash and a rebase that finish", "", "git merge -s ours -m merge side; echo x >>f; git stash; git checkout side; git rebase main; git add -N ."),
		lands("the end of a rebase that the host began", "git rebase side >/dev/null 2>&1", "echo both >f; git add f; GIT_EDITOR=true git rebase --continue"),
		lands("beside what a killed git gc leaves", "", "git commit --allow-empty -m two; cd .git; touch gc.pid objects/maintenance.lock objects/pack/tmp_pack_x refs/heads/main.lock"),
		lands("Windows line endings", "git config core.autocrlf true", `printf 'a\r\n' >w; git add w; git commit -qm two`),
		lands("a replacement that the host made, once packed", "git replace side main^", "git gc -q"),

		{Name: "an edit after git add lands, and is named", Script: `keep 'echo staged >f; git add f; echo later >f'
notes | grep ^f:; $JCTL apply last 2>&1 | grep -c 'what is staged'; git show :f; cat f`,
			Want: "f: what is staged, ID, is not what the file holds\n1\nstaged\nlater"},
		{Name: "so does git reset", Script: `echo mine >f; git add f; keep 'git reset -q'; held; git status --short`, Want: "M f"},
		{Name: "a new repository", Script: `keep "$G init -q n; cd n; touch a; git add a; $G commit -qm new"; held; git -C n log --format=%s; git -C n status --short`,
			Want: "n/.git/branches n/.git/config n/.git/description n/.git/hooks n/.git/info/exclude\nnew"},
		{Name: "a commit in a submodule", Script: `cp -a . ../lib; git -c protocol.file.allow=always submodule -q add ../lib x/lib; git commit -qm lib
keep "cd x/lib; echo 2 >f; $G commit -qam inner; cd ../..; git commit -qam outer"; notes | grep -e submodule -e 'lib: refs'; held; git status --short; git -C x/lib log -1 --format=%s`,
			Want: "x/lib: the submodule is staged at ID\n.git/modules/x/lib: refs/heads/main moves from ID to ID\n\ninner"},
	})
}

func TestDiffNamesWhatGitWillShow(t *testing.T) {
	inRepository(t, []harness.Case{
		{Name: "refs, HEAD and the stash", Script: `git branch old; git pack-refs --all
keep 'git branch -D old; git branch -f side main; git tag t; echo x >f; git stash; git checkout --detach; git pack-refs --all'; notes | grep -e moves -e 'is new' -e 'is deleted;' -e 'the stash'`,
			Want: `.git: HEAD moves from refs/heads/main to ID
.git: refs/heads/old is deleted; it was at ID
.git: refs/heads/side moves from ID to ID
.git: refs/stash is new, at ID
.git: refs/tags/t is new, at ID
.git: the stash goes from empty to ID`},
		{Name: "an older stash, and what only it led to", Script: `for i in 1 2; do echo $i$i >f; git stash -q; done
keep 'git stash drop stash@{1}; git prune'; notes | grep -e 'the stash' -e 'for good'`,
			Want: ".git: the stash goes from ID, ID to ID\n.git: objects that no ref, reflog or index leads to are deleted for good: 3"},
		{Name: "what changes in the index alone", Script: `touch u; keep 'git add u; git rm --cached d/g; git update-index --chmod=+x f'; notes | grep -v ^.git`,
			Want: "d/g: it leaves git's index\nu: it is staged as the host has it\nf: it is staged with mode 100755, which the file does not have"},
		{Name: "what is only committed", Script: `keep 'echo 2 >f; git commit -am two; echo 3 >f; git add f'; notes | grep -v ^.git`, Want: "f: HEAD has it as ID, which is not what is staged"},
		{Name: "a binary patch in SHA-256", Script: `cd ..; rm -rf p; FORMAT=--object-format=sha256` + repository + `printf '\0a' | tee b >gone
keep 'printf "\0b" | tee b >new; rm gone'; $JCTL diff last | git apply; cat b new | tr '\0' 0; echo; ls | xargs`, Want: "0b0b\nb d f new"},
	})
}

// An edit made beside each of these lands, and git shows all else as before.
func TestHistoryIsHeldBackWhole(t *testing.T) {
	waits := func(name, before, script, held string) harness.Case {
		return harness.Case{Name: name, Want: held + "\nnamed\nx\nsame", Script: before + `
state >../before; keep "$(cat <<'END'
git commit --allow-empty -m two; blob=$(echo evil | git hash-object -w --stdin); loose() { id=$(git rev-parse $1); echo .git/objects/${id:0:2}/${id:2}; }
` + script + `; echo x >edit
END
)"; notes >../notes; held | sed -E 's/[0-9a-f]{2}\/[0-9a-f]{38}/ID/'; grep -q '^.git.*apply holds it back' ../notes && echo named
cat edit; rm edit; state | diff ../before - && echo same`}
	}
	// The index of a pack of one object has its name at byte 1,032, and the fanout before it.
	const forgePack = `pack=.git/objects/pack/pack-$(echo $blob | git pack-objects .git/objects/pack/pack); chmod u+w $pack.idx
python3 -c 'import hashlib, sys
name, old = bytes.fromhex(sys.argv[2]), open(sys.argv[1], "rb").read()
new = old[:8] + b"".join(int(i >= name[0]).to_bytes(4, "big") for i in range(256)) + name + old[1052:-20]
open(sys.argv[1], "wb").write(new + hashlib.sha1(new).digest())' $pack.idx $(git rev-parse :f)`
	forged := waits("a pack that lies about an object", "", forgePack, ".git/objects")
	forged.Needs = []string{"python3"}
	inRepository(t, []harness.Case{
		waits("a replacement", "", "git replace HEAD side", ".git/refs/replace"),
		waits("a packed replacement", "", "git replace HEAD side; git pack-refs --all; rmdir .git/refs/replace", ".git/packed-refs"),
		waits("packed refs out of order", "git pack-refs --all", `echo "$(git rev-parse side) refs/a" >>.git/packed-refs`, ".git/packed-refs"),
		waits("a tag that is peeled to something else", "git tag -am v v; git pack-refs --all", `sed -i "s/^^.*/^$(git rev-parse side)/" .git/packed-refs`, ".git/packed-refs"),
		waits("a broken ref", "", "echo junk >.git/refs/heads/side", ".git/refs/heads/side"),
		waits("a ref to nothing", "", "git rev-parse main | tr 0-9a-f 1-9a-f0 >.git/refs/heads/side", ".git/objects"),
		waits("a commit without its blob", "", `git branch b $(git commit-tree -m b $(printf "100644 blob $blob\tb" | git mktree)); rm -f $(loose $blob)`, ".git/objects"),
		waits("a shallow boundary", "", "git rev-parse HEAD >.git/shallow", ".git/shallow"),
		waits("a deleted object", "", "rm -f $(loose side:f)", ".git/objects"),
		waits("a deleted pack", "git gc -q", "rm -f .git/objects/pack/*", ".git/objects"),
		waits("a loose object that is not what its name says", "git gc -q", "f=$(loose :f); mkdir -p ${f%/*}; cp $(loose $blob) $f", ".git/objects"),
		waits("a rewritten object", "", "cp -f $(loose $blob) $(loose side:f)", ".git/objects/ID"),
		forged,
		waits("a folder that git cannot enter", "", "chmod 0 .git/refs/tags", ".git/refs/tags"),
		waits("a path that is only staged", "", "git update-index --add --cacheinfo 100644,$blob,only", ".git/index"),
		waits("other content for a file that did not change", "", "git update-index --cacheinfo 100644,$blob,f", ".git/index"),
		waits("the same in the shared part of a split index", "", "git update-index --cacheinfo 100644,$blob,f; git update-index --split-index", ".git/index"),
		waits("a sparse folder with other content", "git sparse-checkout set --sparse-index other", "git update-index --cacheinfo 100644,$blob,d/g; git update-index --skip-worktree d/g; git sparse-checkout reapply", ".git/index"),
		waits("a hidden folder's name", "mkdir .aws; echo canary >.aws/c", "git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),.aws", ".git/index"),
		waits("a hidden file", "echo canary >.env", "git add .env", ".git/index"),
		waits("a folder posing as a submodule", "mkdir private; touch private/f", "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),private", ".git/index"),
		waits("a name that is held back", "", "echo x >.envrc; git add .envrc; git commit -m three", ".envrc .git/index"),
		waits("the same, committed and then unstaged", "", "echo x >.envrc; git add .envrc; git commit -m three; git rm .envrc", ".git/refs"),
		waits("a path that is only committed", "", "echo y >only; git add only; git commit -m three; git rm only", ".git/refs"),
		waits("reftables beside refs in files", "", "mkdir .git/reftable", ".git/reftable"),
		waits("assume-unchanged", "", "git update-index --assume-unchanged f", ".git/index"),
		waits("skip-worktree", "", "git update-index --skip-worktree f", ".git/index"),
		waits("an index that was cut short", "", "truncate -s 100 .git/index", ".git/index"),
	})
}

func TestStoppedOperationsLandWholeOrNotAtAll(t *testing.T) {
	stops := func(name, script, held string) harness.Case {
		top, _, _ := strings.Cut(held, " ")
		return harness.Case{Name: name, Want: held + "\n0\nuntouched\n\nsame", Script: `tree . >../before` + "\n" + likeOutside(script) + `
held; $JCTL apply last >/dev/null 2>&1; echo $?; $JCTL apply last .git >/dev/null 2>&1; tree . | diff ../before - && echo untouched; held ` + top + `; same; $JCTL diff --list`}
	}
	inRepository(t, []harness.Case{
		stops("rebase", "git rebase side", ".git/rebase-merge f"),
		stops("merge", "git merge side", ".git/MERGE_HEAD f"),
		stops("cherry-pick", "git cherry-pick side", ".git/CHERRY_PICK_HEAD f"),
		stops("revert", "git revert --no-edit side", ".git/REVERT_HEAD f"),
		stops("am", "git format-patch -1 --stdout side | git am -3", ".git/rebase-apply f"),
		stops("bisect", "git checkout side; git bisect start", ".git/BISECT_LOG f"),
		stops("stash pop", "echo x >f; git stash; git checkout side; git stash pop", ".git/index f"),
	})
}

func TestPartsOfAGitFolder(t *testing.T) {
	inRepository(t, []harness.Case{
		{Name: "a part of the history does not land alone", Script: `keep 'echo 2 >f; git commit -am two'; held .git/refs; git log -1 --format=%s
$JCTL apply last .git 2>&1 | grep -c 'f is staged, but has not been applied'; git log -1 --format=%s; held; git status --short`, Want: ".git\nmain\n1\ntwo"},
		{Name: "nor a checkout without its files", Script: `keep 'git checkout side'; held .git; git branch --show-current; held .git f; git status -sb`, Want: ".git\nmain\n\n## side"},
		{Name: "naming a staged file frees the history", Script: `keep 'touch .envrc; git add .envrc; git commit -m two'; held .envrc; held; git log -1 --format=%s; git status --short`, Want: "two"},
		{Name: "naming a replacement brings its objects", Script: `keep 'git replace HEAD $(git commit-tree -m two HEAD^{tree})'; held .git/refs/replace; git log --format=%s`, Want: "two"},
		{Name: "a file that may have been cut short holds the rest back", Script: `keep 'echo 2 >f; echo 3 >h; git commit -am two'
sed -i -E 's#"path":"(h|.git/logs/HEAD)"#&,"held":"it is short"#g' "$JAIL_HOME"/kept/last/manifest.json
$JCTL diff last h 2>&1 | grep -c 'h: .* it is short'; held; git log -1 --format=%s; cat f`, Want: "1\n.git/logs/HEAD h\nmain\n2"},
		{Name: "grafts and settings wait by themselves", Script: `keep 'git commit --allow-empty -m two; git rev-parse HEAD >.git/info/grafts; git config a.b c'; held; git log --format=%s | xargs`,
			Want: ".git/config .git/info/grafts\ntwo main one"},
		{Name: "a clone that borrows its objects", Script: `git clone -qs . ../q; cd ../q
$J --cow . --ro ../p --keep sh -c "echo 2 >f; $G commit -qam two; git gc -q; rm .git/objects/info/alternates"; held; git fsck; git log -1 --format=%s`,
			Want: ".git/objects/info/alternates\ntwo"},
		{Name: "a worktree comes and goes whole", Script: `git worktree add -q ../w side; keep 'git worktree prune; git worktree add /tmp/new; git commit --allow-empty -m two'
held .git/worktrees/new; held; git log -1 --format=%s; git -C ../w status -sb; ls .git/worktrees`, Want: ".git/worktrees/new\n.git/worktrees/new .git/worktrees/w\ntwo\n## side\nw"},
		{Name: "a new repository waits for a config that it needs", Script: `keep "$G init -q --template= --object-format=sha256 n; $G -C n commit --allow-empty -m new"
held; ls -A n; held n/.git/config; git -C n log --format=%s`, Want: "n/.git/config\n\nnew"},
		{Name: "a bare repository in the tree is one too", Script: `git clone -q --bare . r.git; keep 'cd r.git; git replace main side'; held`, Want: "r.git/refs/replace"},
		{Name: "hooks and config that git's config names", Script: `git config core.hooksPath tools/h; git config include.path ../team; keep 'mkdir -p tools/h; touch tools/h/pre-commit team'; held`, Want: "team tools/h"},
		{Name: "a forged commit graph does not land", Script: `keep 'git commit-graph write --reachable'; notes | grep -c 'left out: objects/info/commit-graph'; held; ls .git/objects/info`, Want: "1"},
		{Name: "nor a forged tree in the index", Needs: []string{"python3"}, Script: `keep 'echo 2 >f; git commit -am two; python3 -c "import hashlib, sys
real, forged = map(bytes.fromhex, sys.argv[1:])
index = open(\".git/index\", \"rb\").read()[:-20].replace(real, forged)
open(\".git/index\", \"wb\").write(index + hashlib.sha1(index).digest())" $(git rev-parse HEAD^{tree} side^{tree})'
held; git commit -q --allow-empty -m three; git show HEAD:f`, Want: "2"},
	})
}

// The tables were written by git, and are read here whether or not this host's git knows them.
func TestAReplacementInAReftableIsHeldBack(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		table, err := os.ReadFile(filepath.Join(harness.ModuleRoot(t), "cmd/internal/review/gitdir/testdata/replace.ref"))
		c.Check(err)
		c.WriteFile("p/table", string(table))
		c.Script(`cd p; mkdir -p .git/{objects,refs,reftable}; echo 'ref: refs/heads/.invalid' >.git/HEAD; touch .git/reftable/tables.list
$J --cow . --keep sh -c 'cp table .git/reftable/1.ref; echo 1.ref >.git/reftable/tables.list'
$JCTL diff last 2>&1 | grep -c 'refs/replace/.* is new'; $JCTL apply last 2>&1 | grep -c 'reftable: git would show one object in place of another'; ls .git/reftable`, "1\n1\ntables.list")
	})
}

// strace kills apply as it first renames, or first removes, something in each folder.
func TestAKilledApplyLeavesTheHistoryWhole(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "git", "strace")
	t.Parallel()
	work := likeOutside("git checkout -b next; echo 2 >f; git commit -am two; git gc; git commit --allow-empty -m three")
	harness.Self(t).Script(prelude+repository+work+`
cp -a . ../start; cp -a "$JAIL_HOME" ../home; object=.git/objects/$(git rev-parse HEAD | cut -c-2)
for at in renameat:.git{,/objects/pack,/refs/heads,/logs} unlinkat:{$object,.git/refs/heads}; do
	cd ..; rm -rf p "$JAIL_HOME"; cp -a start p; cp -a home "$JAIL_HOME"; cd p
	{ strace -fo /dev/null -P "$PWD/${at#*:}" -e "inject=/^${at%:*}:signal=KILL" $JCTL apply last; } >/dev/null 2>&1; echo $?
	git fsck --no-dangling 2>&1 | grep -e missing -e invalid
	$JCTL apply last 2>&1 >/dev/null; same
done | xargs`, strings.TrimSpace(strings.Repeat("137 same ", 6)))
}
