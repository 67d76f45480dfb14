package files

import (
	"os"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestCopyOnWrite(t *testing.T) {
	run(t, []harness.Case{
		{Name: "real changes are listed, and the host is untouched", Short: true, Script: `
mkdir -p p/d/e p/again p/empty; cd p; for f in a touched rewritten mode d/e/f again/same again/gone; do echo 1 >$f; done; tree . >../before
$J --json --cow . sh -c 'echo 2 >a; touch touched; echo 1 >rewritten; chmod +x mode; rm -r d again empty; mkdir again; echo 1 >again/same
	echo x >temp; rm temp; mkdir -p n/m; echo x >n/m/f; chmod 0 n/m/f n/m n' | changes
tree . | diff ../before -; find "$JAIL_HOME" -path '*/layers/*' -o -path '*/kept/*'`,
			Want: "modified a\ndeleted again/gone\ndeleted d/e/f\ndeleted empty\nmodified mode\nadded n/m/f"},

		{Name: "git trusts the repository and no placeholder appears in it", Short: true, Needs: git, Script: `
$G init -q p; cd p; $J --cow . git rev-parse --is-inside-work-tree; $J --rw . git status --porcelain; ls -A`, Want: "true\n.git"},

		{Name: "the disk limit holds", Short: true, Script: `
mkdir p; $J --json --disk 1M --cow p:/p sh -c 'head -c 8M /dev/zero >/p/f' | jq -c .limits_hit; ls p`, Want: `["disk"]`},

		{Name: "mv and git mv cope with a folder of the host's", Needs: git, Script: `
$G init -q p; cd p; mkdir d e; echo 1 >d/f; echo 2 >e/f; $G add .; $G commit -qm one
$J --cow . sh -c 'mv d d2 && git add -A; git mv e e2 || { mv e e2 && git add -A; }; git status --short' 2>/dev/null`, Want: "R  d/f -> d2/f\nR  e/f -> e2/f"},

		{Name: "looking with git changes nothing", Needs: git, Script: `
$G init -q p; cd p; echo 1 >f; echo .env >.gitignore; echo canary >.env; touch -d @1000 f .gitignore; $G add .; $G commit -qm one
for version in 2 4; do git update-index --index-version $version
	for how in '--cow .' '--in .:.'; do $J --json $how git status --porcelain | jq -c '[.exit_code, .stdout, .changes]'; done
done | uniq -c`, Want: `4 [0,"",[]]`},

		{Name: "commits land, though the host has looked meanwhile", Needs: git, Script: `
$G init -q p; cd p; echo 1 >f; echo 1 >g; $G add .; $G commit -qm one
$J --cow . --keep sh -c "echo 2 >f; $G commit -qam two; git worktree add -q --detach /tmp/w; cat /tmp/w/f; git worktree remove /tmp/w; git gc -q"
touch -d @1000 g; git status --short
$JCTL diff last 2>../err | grep '^diff'; grep -c '.git: .* added' ../err
$JCTL apply last 2>&1 >/dev/null; git log --format=%s; git status --short; git fsck 2>&1`, Want: "2\ndiff --git a/f b/f\n1\ntwo\none"},

		{Name: "a linked worktree brings its repository", Needs: git, Script: `
$G init -q p; cd p; echo 1 >f; $G add .; $G commit -qm one; git worktree add -q -b side ../w; cd ../w
$J --cow . --keep sh -c "echo 2 >f; $G commit -qam two; echo /tmp >\$(git rev-parse --git-dir)/commondir; ls ../p"
git log --format=%s; $JCTL apply last 2>&1 >/dev/null | grep -c 'held back.*commondir'; git log --format=%s; git status --short`, Want: "one\n1\ntwo\none"},

		{Name: "a .git file alone opens no other repository", Needs: git, Script: `
$G init -q p; $G -C p commit -q --allow-empty -m one; git -C p worktree add -q ../w; mkdir other; cp w/.git other/
$J --cow other test -e "$PWD/p/.git"; echo $?`, Want: "1"},

		{Name: "another share inside is no change", Script: `
mkdir -p p/sub w; echo 1 >p/sub/f; $J --json --cow p:/p --rw w:/p/sub sh -c 'echo x >/p/sub/g; echo x >/p/h' | changes; ls w`, Want: "added p/h\ng"},

		{Name: "over the sandbox's own folders", Script: `
mkdir -p p/sandbox; $J --json --cow p:/home touch /home/sandbox/f | changes`, Want: "added p/sandbox/f"},

		{Name: "what is hidden stays hidden, and is no change", Short: true, Script: `
mkdir -p p/sub; cd p; echo canary | tee .env sub/private >/dev/null; touch sub/f
$J --json --cow . --hide sub/private --keep sh -c 'cat .env sub/private; echo x >.env; rm -rf .env sub' >../r.json
changes <../r.json; cat ../r.json "$JAIL_HOME"/kept/last/* | grep -c canary`, Want: "deleted sub/f\n0"},

		{Name: "odd names", Script: `
d=$'a b,c\\\n\xff'; mkdir "$d"; cd "$d"; $J --cow . --keep sh -c 'echo x >"$1"' _ $'%41\xfe'; $JCTL apply last >/dev/null; cat $'%41\xfe'`, Want: "x"},

		{Name: "a submount is served by a copy", Needs: []string{"unshare"}, Script: `
mkdir -p 'p q/m'; test $UID = 0 || own='-c --keep-caps'
unshare -m $own bash -c 'mount -t tmpfs -o mode=755 none "p q/m"; cd "p q"; echo 1 >m/f; echo canary >.env; $J --cow . cat .env; $J --plan --cow . true | grep -c "as with --in, because"
	$J --cow . --keep sh -c "echo 2 >>m/f; echo 3 >g"; cat m/f; $JCTL apply last >/dev/null; cat m/f g'`, Want: "1\n1\n1\n2\n3"},

		{Name: "what is too large to keep is named, and blocks a whole apply", Script: `
mkdir p; cd p; echo 1 >a; $J --disk 1M --cow . --keep sh -c 'mv a b; truncate -s 64M b; echo x >c' 2>&1 | grep -c 'b was left behind'
$JCTL apply last 2>/dev/null; echo $?; $JCTL apply last c >/dev/null; ls`, Want: "1\n125\na\nc"},
	})
}

func TestForeignGroups(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	harness.Root(t)
	c := harness.User(t)
	const otherGroup = 4321
	c.Check(os.Chown(c.WriteFile("top/f", "1\n"), c.UID, otherGroup))
	c.Check(os.Chown(c.Path("top"), c.UID, otherGroup))
	c.Jail("--cow", "top:/p", "sh", "-c", "echo 2 >>/p/f; cat /p/f").Run().Want(0, "1\n2\n").WantQuiet()

	c.Check(os.Chown(c.WriteFile("deep/f", "1\n"), c.UID, otherGroup))
	c.Jail("--cow", "deep:/p", "sh", "-c", "echo 2 >>/p/f").Run().WantStderr("deep/f has another owner or group", "--in")
}

func TestRootKeepsOwners(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	harness.Root(t).Script(`
mkdir p; echo 1 >p/f; chown -R 1234:1234 p; cd p
$J --cow . --keep sh -c 'echo 2 >f; mkdir d; echo 3 >d/g'; $JCTL apply last >/dev/null; stat -c %u:%g f d d/g | uniq; cat f`, "1234:1234\n2")
}

// ramfs cannot lend root's rights to the program, which is so of overlayfs in a container too.
func TestRootWithoutIDMapping(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	harness.Need(t, "unshare")
	harness.Root(t).Script(`
mkdir p; unshare -m bash -c 'mount -t ramfs none p; cd p; chmod 700 .; echo 1 >f; $J --cow . --keep sh -c "echo 2 >>f"; $JCTL apply last >/dev/null; cat f'`, "1\n2")
}
