package secrets

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// twice EDITS CHECK has a program make some edits to a copy of the working folder, at once and then through
// apply. Each time it prints what CHECK prints in the next run.
const twice = helpers + `
twice() {
	for way in rw cow; do (
		cp -a . ../$way; cd ../$way
		if test $way = rw; then $J --rw . bash -c "$1"; else $J --cow . --keep bash -c "$1"; $JCTL apply last; fi >/dev/null
		$J --rw . bash -c "$2; echo ran"
	) done
}
`

func TestNextRun(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "a folder that cannot be read is not taken for an empty one", Short: true, Script: helpers + `
put canary a/.env a/b/.env a/c/.docker/config.json
for mode in 0 300 600; do for dir in "" b c/.docker; do
	chmod $mode a/$dir; $J --rw a:/w sh -c "chmod 700 /w/$dir; grep -r canary /w; echo ran" 2>&1 | grep -m1 -e canary -e '^ran' -e 'run chmod u+rX'; chmod 700 a/$dir
done; done | grep -vc canary
chmod 0 a/b; $J --ro a --hide b echo ran`, Want: "9\nran"},

		{Name: "nor a locked .git for none", Needs: needsGit, Script: `
git init -q p; for locked in p p/.git; do
	chmod 600 $locked; $J --allow-secrets --rw p:/p sh -c 'chmod 700 /p /p/.git; echo x >/p/.git/hooks/pre-commit'; chmod 700 p p/.git
done; ls p/.git/hooks/pre-commit || echo none`, Want: "none"},

		{Name: "locking the top does not save a planted hook", Needs: needsGit, Script: `
git init -q p; rm -r p/.git/hooks; $J --rw p:/p sh -c 'mkdir /p/.git/hooks; chmod 0 /p'; chmod 700 p; ls p/.git | grep -o '^hooks.*-'`, Want: "hooks.held-"},

		{Name: "a dangling link to the hooks cannot be satisfied", Needs: needsGit, Script: repository + `
rm -r .git/hooks; ln -s ../tools/hooks .git/hooks; $J --rw . sh -c 'mkdir -p tools/hooks; touch tools/hooks/x'; ls .git/hooks/x; ls | grep -o '^tools.*-'`, Want: "tools.held-"},

		{Name: "what stays hidden for a link that has gone is named, and can be forgotten", Script: `
mkdir p; cd p; echo shown >main.c; $J --rw . ln -s main.c .env; $J --rw . true; rm .env; $J --ro . cat main.c 2>&1 | grep -o -e shown -e 'main.c stays hidden'
rm "$($J --plan --ro . | grep -o "$JAIL_HOME/trees/[^ ]*")"; $J --ro . cat main.c`, Want: "main.c stays hidden\nshown"},

		{Name: "entries in the index", Short: true, Needs: needsGit, Script: repository + twice + `
commit; put canary .aws/c api/.env .ssh/canary; touch .ssh/empty
twice 'e=$(git hash-object -w /dev/null); for f in .aws api/.env .ssh/empty .ssh/x; do git update-index --add --cacheinfo 100644,$e,$f; done' 'grep -r canary .; ls .ssh'
git update-index --add --cacheinfo "100644,$(git hash-object -w /dev/null),.aws"; $J --ro . cat f .aws/c`, Want: "ran\nran\ndata"},

		{Name: "what the caller commits is shown again", Needs: needsGit, Script: repository + helpers + `
put public api/.npmrc .aws/task; $J --rw . cat api/.npmrc .aws/task f; commit; $J --rw . cat api/.npmrc .aws/task`, Want: "data\npublic\npublic"},

		{Name: "symlinks removed and repointed", Script: twice + `
mkdir p; cd p; put canary conf/a conf/b conf/c; ln -s conf/a .env; ln -s conf via; ln -s via/b .env.b; ln -s conf/c .netrc; touch x.example
twice 'rm .env via; ln -sf x.example .netrc; mv conf old' 'grep -r canary .'; ls -A ../rw | xargs`, Want: "ran\nran\n.env .env.b .netrc conf via x.example"},

		{Name: "a planted link to a template does not show what the caller then writes", Script: `
mkdir p; cd p; echo shown >.env.example; ln -s .env.example .env.local
$J --rw . sh -c 'touch x.example; ln -s x.example .env'; echo canary >.env; $J --rw . cat .env x.example .env.local`, Want: "shown"},

		{Name: "markers of a venv or a repository", Script: helpers + `
mkdir p; cd p; put canary .env/prod .ssh/id api/objects/.env; touch .env/pyvenv.cfg .ssh/pyvenv.cfg api/pyvenv.cfg api/HEAD; mkdir api/refs api/.git
$J --ro . sh -c 'grep -r canary .; echo ran'`, Want: "ran"},

		{Name: "renaming to a dependency folder", Script: twice + `
mkdir p; cd p; put canary a/b/.env; twice 'mv a/b a/venv; mv a node_modules' 'grep -r canary .'
$J --rw . --ro a/b mv a vendor; $J --ro . grep -r canary .`, Want: "ran\nran"},

		{Name: "using up the budget, also for a run that shares more or less", Needs: needsGit, Script: repository + twice + `
put canary z/api/prod.key; git init -q z/lib; git -C z/lib remote add o https://canary@git.test
twice 'mkdir {1..900} z/{1..900}' 'grep -r canary .; touch z/lib/.git/hooks/x'
for share in .. ../rw/z; do $J --ro $share:/s grep -r canary /s; done; ls ../*/z/lib/.git/hooks/x`, Want: "ran\nran"},

		{Name: "a share named through a planted link", Script: helpers + `
put canary private/note p/api/.env; put shown data/f p/a p/b/f; cd p; ln -s ../data mine
$J --cow . --keep --ro mine:/m cat /m/f; $J --rw . sh -c 'rm -r a b; ln -s api/.env a; ln -s ../private b'
for flags in '--ro b' '--in b' '--out b' '--cow . --ro a' '--in a'; do $J $flags true 2>&1 | grep -c 'could have planted'; done | xargs; $J --ro mine:/m cat /m/f`,
			Want: "shown\n1 1 1 1 1\nshown"},

		{Name: "a planted link hides and pins nothing in another share", Needs: needsGit, Script: helpers + `
put shown tests/check other/config; mkdir p; $J --rw p:/p sh -c 'cd /p; ln -s ../tests/check .env; mkdir a; echo "gitdir: ../../other" >a/.git'
$J --rw p --ro tests true 2>&1 | grep -c 'could have planted'; $J --ro tests:/t cat /t/check
$J --rw p --rw other:/o sh -c 'echo more >>/o/config; mkdir /o/hooks'; ls other; wc -l <other/config
mkdir q; ln -s ../tests/check q/.env; $J --ro q --ro tests:/t wc -c /t/check`, Want: "1\nshown\nconfig\nhooks\n2\n0 /t/check"},

		{Name: "planted pointers make no folder a worktree", Needs: needsGit, Script: repository + `
commit; mkdir a b; git worktree add -q old
$J --rw . sh -c 'mkdir objects; link() { mkdir -p $2; echo $PWD/$1/.git >$2/gitdir; echo gitdir: $PWD/$2 >$1/.git; }; link a worktrees/a; link b .git/worktrees/b'
for dir in a b; do $J --cow $dir sh -c "ls $PWD/f $PWD/.git/HEAD" 2>&1 | grep -o -e '^/.*' -e 'could have written'; done
git worktree add -q ../new; git worktree add -q inner; works() { $J "$@" git log --format=%s; }
(cd old; works --cow .); (cd ../new; $J --rw . true; works --cow . --keep; works --cow .); (cd inner; works --cow .; works --cow . --cow ../.git)`,
			Want: "could have written\ncould have written\nc\nc\nc\nc"},

		{Name: "nested repositories keep their hooks, even with HEAD gone", Needs: needsGit, Script: repository + `
git init -q a/lib; git init -q --bare .git/modules/m; mkdir m; echo 'gitdir: ../.git/modules/m' >m/.git
$J --rw . sh -c 'rm .git/modules/m/HEAD a/lib/.git/HEAD'; rm -r "$JAIL_HOME"
$J --rw . sh -c 'for g in a/lib/.git .git/modules/m; do touch $g/hooks/x; echo x >>$g/config; done; echo x >>m/.git; mv a b; echo tried'
find . -name x -o -name b; grep -rx x .`, Want: "tried"},

		{Name: "past the bound on repositories the result says so", Script: `
mkdir -p p/{1..130}/.git; $J --plan --rw p | grep -c 'so many repositories'`, Want: "1"},

		{Name: "only a run that can write leaves a record", Script: helpers + `
put canary p/a/.env; $J --plan --rw p >/dev/null; $J --ro p true; $J --cow p true; ls "$JAIL_HOME/trees"
$J --rw p true; jq -r '.version, .facts[].kind' "$JAIL_HOME"/trees/*
echo '{' | tee "$JAIL_HOME"/trees/* >/dev/null; $J --ro p true 2>&1 | grep -c 'damaged; remove it'
JAIL_HOME=/dev/null/x $J --json --rw p true | jq '.exit_code, any(.layers.unconfined[]; test("later runs will not know"))'`, Want: "1\nfile\n1\n0\ntrue"},
	})
}

// Root can read it whatever its mode.
func TestAnUnreadablePointerToAWorktreeRefusesTheRun(t *testing.T) {
	harness.Need(t, "git")
	t.Parallel()
	harness.User(t).Script(repository+`commit; git worktree add -q ../w; chmod 0 .git/worktrees/w/gitdir
$J --cow ../w true 2>&1 | grep -o 'gitdir cannot be read'`, "gitdir cannot be read")
}

// gVisor binds each share anew, and its own kernel does not know the host's mount points.
func TestUnderGVisor(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "secrets and hooks stay put", Needs: []string{"git", "runsc"}, Script: repository + helpers + `
put canary api/.env conf/prod; ln -s conf/prod .env; git remote add origin https://canary@git.test/p.git; before=$(find . | sort)
$J --isolation gvisor --rw . sh -c 'grep -r canary .; rm .env api/.env; mv api/.env x; mv api vendor; mv .git/hooks h; mv .git g; touch .git/hooks/x; git remote'
find . | sort | comm -13 - <(echo "$before"); ls -d vendor/.env .git/hooks/x; grep -rl canary . | sort | xargs
$J --isolation gvisor --cow . sh -c 'git remote add second /x; grep -r canary .; git remote | xargs'`, Want: "origin\n./.git/config ./api/.env ./conf/prod\norigin second"},
	})
}
