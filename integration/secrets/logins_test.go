package secrets

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// withLogins is a repository with a login in each place where git keeps one.
const withLogins = repository + `
commit; git remote add origin https://me:canary@git.test/p.git; git config http.https://git.test/.extraheader 'AUTHORIZATION: basic canary'
git config credential.helper 'store --file .git/store'; echo canary >.git/store
git config url.https://canary@git.test/.insteadOf short:; git config include.path more; git config -f .git/more github.token canary
git init -q --bare .git/modules/lib/sub; git -C .git/modules/lib/sub remote add origin https://canary@git.test/sub.git
git worktree add -q ../w; git config -f .git/worktrees/w/config.worktree http.extraheader canary
git init -q nested; git -C nested remote add origin https://canary@git.test/n.git; echo nested >.git/info/exclude
git update-ref -m 'pull https://me:canary@git.test/p.git: Fast-forward' refs/heads/old HEAD; GIT_REFLOG_ACTION='pull https://canary@git.test' git reset -q HEAD
cp .git/config .git/config.bak; logins() { grep -r canary . | sort; }; before=$(logins)
G='git -c user.name=t -c user.email=t@example.com'
`

func TestLogins(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "git works without them", Short: true, Needs: needsGit, Script: withLogins + `
for flag in --ro --rw --cow --in; do $J --result ../r $flag .:/sandbox sh -c 'grep -r canary .; git status --porcelain; git remote get-url origin'; jq -c .changes ../r; done | sort | uniq -c | xargs
$J --rw . sh -c "$G commit -q --allow-empty -m inside; git config a.b c" 2>../err; git log -1 --format=%s; git config a.b; grep -c 'logs/HEAD has a login' ../err
test "$before" = "$(logins)" && $J --ro . --allow-secrets git remote get-url origin`,
			Want: "4 [] 4 https://git.test/p.git\ninside\n1\nhttps://me:canary@git.test/p.git"},

		{Name: "a copy's config can be changed, and the host keeps its own", Needs: needsGit, Script: withLogins + `
for flag in --cow --in; do
	$J --result ../r $flag .:/sandbox --keep sh -c "git remote add second /x; git branch -q --track b$flag old; git config branch.b$flag.merge; $G commit -q --allow-empty -m c$flag" 2>../err
	jq '[.changes[].path | select(test("config|logs/HEAD"))] | length' ../r; grep -c 'config were left behind' ../err; grep -rl canary "$JAIL_HOME"
	$JCTL apply last >/dev/null; git log -1 --format=%s; git remote
done; test "$before" = "$(logins)" && echo same`,
			Want: "refs/heads/old\n0\n1\nc--cow\norigin\nrefs/heads/old\n0\n1\nc--in\norigin\nsame"},

		{Name: "and so it is after jail is killed", Needs: needsGit, Script: withLogins + `
echo canary >.env; before=$(logins)
for flag in --cow --in; do
	coproc { exec $J $flag .:/sandbox --keep sh -c "git remote add second /x; echo x >.env; cat .env .git/config >copy$flag; echo done; read -r _"; }
	read -r <&${COPROC[0]}; kill -9 $COPROC_PID; wait; grep -rl canary "$JAIL_HOME"
	$JCTL apply last >/dev/null; grep -c 'remote "second' copy$flag; git remote
done; test "$before" = "$(logins)" && echo same`, Want: "1\norigin\n1\norigin\nsame"},

		{Name: "a worktree's repository, a git folder by itself, and a file by name", Needs: needsGit, Script: withLogins + `
(cd ../w; $J --cow . sh -c 'git remote get-url origin; grep -r canary ../p/.git'); $J --ro .git:/g grep -r canary /g
$J --ro . --ro .git/config git remote get-url origin`, Want: "https://git.test/p.git\nhttps://me:canary@git.test/p.git"},

		{Name: "with no namespaces", Needs: needsGit, Script: withLogins + `
chmod -R a+rX ../..; $J --without namespaces --ro . true; echo $?
$J --without namespaces --in .:. sh -c 'grep -r canary .; grep -o https://git.test/p.git .git/config'`, Want: "125\nhttps://git.test/p.git"},

		{Name: "a planted config does not show a hidden file", Script: `
mkdir -p p/a/.git; cd p; printf 'canary\nhttps://a:b@c\n' | tee .env >named; ln -s ../../.env a/.git/config; ln -s ../../named a/.git/config.worktree
$J --cow . --hide named sh -c 'cat a/.git/* .env named; echo ran'`, Want: "ran"},
	})
}
