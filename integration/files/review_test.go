package files

import (
	"os"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestApply(t *testing.T) {
	run(t, []harness.Case{
		{Name: "changes are listed, held, then applied", Short: true, Script: `
mkdir p; cd p; echo 1 >a; echo 2 >b
$J --json --cow . --keep sh -c 'echo 9 >a; rm b; echo 3 >c' >../r.json; changes <../r.json; cat a b
$JCTL apply "$(jq -r .id ../r.json)" >/dev/null; ls -A; cat a`, Want: "modified a\ndeleted b\nadded c\n1\n2\na\nc\n9"},

		{Name: "an edit made on the host meanwhile is never overwritten", Short: true, Script: `
mkdir p; cd p; echo 1 >a; $J --cow . --keep sh -c 'echo box >a; echo new >b'; echo host >a
$JCTL diff last | grep -c -e '^+box' -e '^-1'; $JCTL apply last 2>../err; echo $?; grep -c "conflict at $PWD/a" ../err; cat a; ls -A`, Want: "2\n1\n1\nhost\na"},

		{Name: "a git hook is held back", Short: true, Needs: git, Script: `
$G init -q p; cd p; $J --cow . --keep sh -c 'echo true >.git/hooks/pre-commit; echo x >f'
$JCTL apply last >/dev/null 2>&1; cat f; test -e .git/hooks/pre-commit || echo held
$JCTL diff last .git 2>/dev/null | grep '^+t'; $JCTL apply last .git/hooks >/dev/null; cat .git/hooks/pre-commit`, Want: "x\nheld\n+true\ntrue"},

		{Name: "every kind of conflict", Script: `
mkdir -p p/gone p/parent p/linked elsewhere; cd p; touch deleted gone/f
$J --cow . --keep sh -c 'echo x | tee deleted both parent/f linked/f alike >/dev/null; rm -r gone'
rm -r deleted parent linked; ln -s ../elsewhere linked; echo y >both; echo x >alike; touch gone/new; tree . >../before
$JCTL apply --json last 2>/dev/null | jq -r --arg top "$PWD/" '.conflicts[].path | ltrimstr($top)'; tree . | diff ../before -; ls ../elsewhere`,
			Want: "both\ndeleted\ngone\nlinked/f\nparent/f"},

		{Name: "chosen paths", Script: `
mkdir -p p/sub; cd p; $J --cow . --keep sh -c 'mkdir -p n/m; touch a n/m/b n/m/c sub/d sub/e'
$JCTL apply last n/m/b >/dev/null; (cd sub; $JCTL apply last d >/dev/null); find . -type f | sort
$JCTL apply last absent 2>/dev/null; echo $?; echo mine >n/m/b; $JCTL diff --stat last | tail -1; $JCTL apply last | wc -l; cat n/m/b`,
			Want: "./n/m/b\n./sub/d\n125\n3 files changed, 0 insertions(+), 0 deletions(-)\n3\nmine"},

		{Name: "what the host would run, and links that leave, wait to be named", Script: `
mkdir p; cd p; ln -s /usr old; $J --cow . --keep sh -c 'mkdir -p .vscode d/.Claude bare/objects; touch .envrc .vscode/tasks.json d/.Claude/s bare/HEAD bare/config f
	ln -s /etc abs; ln -s ../.. d/up; ln -s . here; ln -s here/.. sly; ln -s old/bin via; ln -s ../f d/fine'
$JCTL apply --json last . 2>/dev/null | jq -r --arg top "$PWD/" '.held[].path | ltrimstr($top)' | xargs
$JCTL apply last .vscode abs >/dev/null; ls -A . d | xargs`,
			Want: ".envrc .vscode abs bare/config d/.Claude d/up sly via\n.: .vscode abs bare d f here old d: fine"},

		{Name: "under .git only history passes", Needs: git, Script: `
$G init -q p; cd p; echo 1 >f; $G add f; $G commit -qm one; tree . >../before
$J --cow . --keep sh -c 'cd .git; echo x | tee -a config commondir info/attributes objects/info/alternates >/dev/null; ln -s ../config refs/link
	for object in objects/??/*; do chmod u+w $object; echo x >$object; done'
$JCTL apply last .git 2>&1 | grep -c 'held back'; tree . | diff ../before -
$J --cow . --keep rm -rf .git; $JCTL apply last 2>&1 | grep -c 'remove the repository'; tree . | diff ../before -
$J --cow . --keep sh -c 'mkdir sub; echo "gitdir: /tmp" >sub/.git'; $JCTL apply last >/dev/null 2>&1; ls -A sub`, Want: "8\n1"},

		{Name: "jail and jailctl wait to be named", Script: `
mkdir -p p/bin; cd p; cp "$J" bin/; bin/jail --cow . --keep sh -c 'rm bin/jail; echo x | tee bin/jail bin/jailctl bin/other'
$JCTL apply last bin >/dev/null 2>&1; ls bin; cmp "$J" bin/jail; $JCTL apply last bin/jail >/dev/null; cat bin/jail`, Want: "x\njail\nother\nx"},

		{Name: "nor does a folder take their place", Script: `
mkdir -p p/bin; cd p; cp "$J" bin/; bin/jail --cow . --keep sh -c 'rm bin/jail; mkdir bin/jail; touch bin/jail/f'
$JCTL apply last >/dev/null 2>&1; cmp "$J" bin/jail && echo same`, Want: "same"},

		{Name: "read-only folders", Script: `
mkdir -p p/ro p/old; cd p; touch old/f; chmod 555 ro old
$J --cow . --keep sh -c 'chmod u+w ro old; touch ro/f; chmod u-w ro; rm -r old; mkdir n; touch n/f; chmod 0 n/f n'
$JCTL apply last >/dev/null; stat -c '%n %a' *; chmod 755 ro n; ls -A n ro | xargs`, Want: "n 0\nro 555\nn: f ro: f"},

		{Name: "a failed write changes nothing, and apply can be run again", Script: `
mkdir p; cd p; echo 1 >a; echo 2 >b; tree . >../before; $J --cow . --keep sh -c 'echo 9 >a; rm b; head -c 1M /dev/zero >z'
(ulimit -f 100; $JCTL apply last 2>&1 | grep -c 'nothing was applied'); tree . | diff ../before -; $JCTL apply last >/dev/null; ls -A; cat a`, Want: "1\na\nz\n9"},

		{Name: "a full disk too", Needs: []string{"unshare"}, Script: `
mkdir p; test $UID = 0 || own='-c --keep-caps'
unshare -m $own bash -c 'mount -t tmpfs -o mode=755,size=1M none p; cd p; echo 1 >a; head -c 700K /dev/zero >filler
	$J --cow . --keep sh -c "echo 9 >a; head -c 700K /dev/zero >z"
	$JCTL apply last 2>&1 | grep -c "no space left"; ls -A; cat a; rm filler; $JCTL apply last >/dev/null; ls -A; cat a'`, Want: "1\na\nfiller\n1\na\nz\n9"},

		{Name: "last never falls back to an older run", Script: `
mkdir p; cd p; first=$($J --json --cow . --keep touch a | jq -r .id); $J --cow . --keep touch b
$JCTL diff --list --json | jq .changes; $JCTL discard last; $JCTL apply last 2>/dev/null; echo $?; ls; $JCTL apply ${first:0:8} >/dev/null; ls; $JCTL diff --list`,
			Want: "1\n1\n125\na"},

		{Name: "damage and later formats are refused", Script: `
mkdir p; cd p; $J --cow . --keep sh -c 'echo 1 >a'; kept=$JAIL_HOME/kept/last; stat -Lc %a $kept; echo 2 >$kept/data
$JCTL apply last 2>&1 | grep -c damaged; sed -i 's/"version":1/"version":2/' $kept/manifest.json; $JCTL diff last 2>&1 | grep -c upgrade
$JCTL discard last; echo $?; ls -A`, Want: "700\n1\n1\n0"},
	})
}

func TestHostChangesDuringTheRun(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		for _, flag := range []string{"--cow", "--in"} {
			c.Bash(`rm -rf p; mkdir -p p/d; for f in p/edited p/d/removed p/untouched; do echo 1 >$f; done`).Run().WantCode(0)
			read, write := c.Pipe()
			cmd := c.Jail(flag, "p:p", "--keep", "sh", "-c", "echo box | tee -a p/edited p/d/removed p/new; echo ready; read line")
			cmd.Stdin = read
			running := cmd.Start()
			running.Await("ready")
			c.Bash(`echo host | tee p/edited p/untouched; rm p/d/removed`).Run().WantCode(0)
			write.Close()
			running.Wait()
			out := c.Ctl("apply", "last").Run().WantCode(1).WantStderr("p/edited", "p/d/removed")
			if strings.Count(out.Stderr, "conflict at") != 2 || c.Exists("p/new") || c.ReadFile("p/edited") != "host\n" {
				t.Errorf("%s: %v", flag, out)
			}
		}
	})
}

func TestKilledApplyIsFinishedByTheNext(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		const edits = `for i in $(seq 100 399); do echo $i >f$i; done; rm a; mkdir a; echo new >a/f; rm -r z; echo new >z`
		c.Bash(`mkdir -p p/z; cd p; touch a z/f; cp -a . ../want; $J --cow . --keep sh -c "$1"; cd ../want; sh -c "$1"`, edits).Run().WantCode(0)
		// Once while it writes, and once while it renames.
		for _, sign := range []string{".jail-", "f100"} {
			apply := c.Ctl("apply", "last")
			running := apply.Start()
			for seen := false; !seen && c.Exists(c.JailHome+"/kept/last/data"); {
				entries, err := os.ReadDir(c.Path("p"))
				c.Check(err)
				for _, entry := range entries {
					seen = seen || strings.HasPrefix(entry.Name(), sign)
				}
				seen = seen || len(c.Processes()) == 0
			}
			_ = apply.Process.Kill() // by its pidfd, since it may have ended and been reaped
			running.Wait()
		}
		c.Script(prelude+`$JCTL apply last >/dev/null 2>&1; diff <(tree p) <(tree want) && echo same`, "same")
	})
}

func TestDiff(t *testing.T) {
	run(t, []harness.Case{
		{Name: "git applies it", Needs: git, Script: `
mkdir -p p/folder; cd p; seq 30 >text; printf 'a\r\nb' >unended; seq 99 | gzip | tee binary >binary-gone; touch mode empty-gone folder/f; echo x | tee file to-link 'a b' >/dev/null; ln -s text link
cp -a . ../want; cp -a . ../got
edits='sed -i "2d;20s/$/!/" text; printf c >>unended; seq 999 | gzip | tee binary >binary-new; rm binary-gone empty-gone; chmod +x mode; touch empty
	rm -r folder file to-link; echo x >folder; mkdir file; echo x >file/f; ln -s text to-link; ln -sfn mode link; echo y | tee "a b" é "$(printf "q\"\t\n\377")" >/dev/null'
$J --cow . --keep sh -c "$edits"; cd ../want; sh -c "$edits"; cd ../got; $JCTL diff last | git apply --whitespace=nowarn; diff <(tree .) <(tree ../want) && echo same`, Want: "same"},

		{Name: "stat, JSON, and notes on what a patch cannot say", Script: `
mkdir p; cd p; seq 3 >a; touch m; $J --cow . --keep sh -c 'seq 2 5 >a; printf "\0" >b; mkdir e; chmod 600 m'
$JCTL diff --stat last 2>&1 | tr -s ' '; $JCTL diff --json last a | jq -c '[.name, .added_lines, .removed_lines]'`,
			Want: "modified a | +2 -1\nadded b | binary\n2 files changed, 2 insertions(+), 1 deletion(-)\njailctl: e: an empty folder is added\njailctl: m: its mode goes from 644 to 600\n[\"a\",2,1]"},

		{Name: "colour escapes what could steer a terminal", Script: `
mkdir p; cd p; $J --cow . --keep sh -c 'printf "\033[2J\tx\r\n" >a'; $JCTL diff --color=always last | tail -1 | cat -v`, Want: "^[[32m+\\x1b[2J\tx\\r^[[m"},

		{Name: "a large file is read from the host", Needs: git, Script: `
mkdir p; cd p; truncate -s 17M big; $J --cow . --keep sh -c 'echo small >big'; stat -c %s "$JAIL_HOME/kept/last/data"; $JCTL diff last >../patch; git apply ../patch; cat big`, Want: "6\nsmall"},
	})
}

// The folder was written by the first release, and every later one must read it.
func TestVersion1StillApplies(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	c.WriteFile("p/a%", "1\n")
	c.WriteFile(c.JailHome+"/kept/0123456789abcdef/data", "9\n1\n")
	c.WriteFile(c.JailHome+"/kept/0123456789abcdef/manifest.json", `{"version":1,"id":"0123456789abcdef","began":"2026-01-02T03:04:05Z","launchers":[],
"trees":[{"root":"`+c.Path("p")+`","changes":[{"path":"a%25",
"old":{"type":"file","mode":420,"size":2,"sha256":"4355a46b19d348dc2f57c046f8ef63d4538ebb936000f3c9ee954a27460dd865","at":2},
"new":{"type":"file","mode":420,"size":2,"sha256":"2e6d31a5983a91251bfae5aefa1c0a19d8ba3cf601d0e8a706b4cfa9661a6b8a","at":0}},
{"path":"d","new":{"type":"folder","mode":493}},{"path":"d/l","new":{"type":"link","target":"../a%25"}}]}]}`)
	c.Script(`$JCTL diff 0123 | grep '^[-+][0-9]'; $JCTL apply 0123 >/dev/null; cat p/d/l`, "-1\n+9\n9")
}
