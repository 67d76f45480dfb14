package files

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

const listHeld = `held() { $JCTL apply --json last "$@" 2>/dev/null | jq -r --arg top "$PWD/" '[.held[].path | ltrimstr($top)] | join(" ")'; }
mkdir p; cd p
`

// fakeVenv has a venv's shape, without the seconds that making one takes.
const fakeVenv = `mkdir -p $v/bin $v/lib/site-packages; touch $v/pyvenv.cfg $v/bin/activate $v/lib/site-packages/m.py; ln -s /usr/bin/python3 $v/bin/python`

func TestHeldBack(t *testing.T) {
	run(t, []harness.Case{
		{Name: "names that the host runs", Script: listHeld + `
$J --cow . --keep sh -c 'for f; do mkdir -p $(dirname $f); echo x >$f; done' _ .npmrc a/.ssh/config .venv/bin/activate lib/x.pth node_modules/.bin/x \
	.github/workflows/ci.yml .gitlab-ci.yml a/.gitattributes lefthook.yaml mise.dev.toml a/Jenkinsfile .github/README.md a/activate promise.toml
held; find . -type f | sort | xargs`,
			Want: `.github/workflows .gitlab-ci.yml .npmrc .venv/bin/activate a/.gitattributes a/.ssh a/Jenkinsfile lefthook.yaml lib/x.pth mise.dev.toml node_modules
./.github/README.md ./a/activate ./promise.toml`},

		{Name: "a link that stands for their folder", Script: listHeld + `$J --cow . --keep sh -c 'mkdir -p x/workflows; ln -s x .github'; held`, Want: ".github"},

		{Name: "what git runs from the working tree, in a nested repository too", Needs: git, Script: listHeld + `
for r in . a b; do $G init -q --template= $r; done; mkdir -p .git/hooks a/tools b/real; touch check; ln -s ../../check .git/hooks/pre-commit
git -C a config core.hooksPath tools; git -C a config include.path ../more; ln -s ../real b/.git/hooks
$J --cow . --keep sh -c 'echo true | tee check a/tools/pre-push a/more b/real/pre-push a/plain >b/plain'; held; cat ?/plain`,
			Want: "a/more a/tools b/real check\ntrue\ntrue"},

		{Name: "a bare repository, in whatever order its parts come", Script: listHeld + `
$J --cow . --keep sh -c 'mkdir -p a/objects a/refs b/refs c/refs d/objects d/refs; touch a/config b/config b/HEAD c/commondir d/HEAD'; held
$J --cow . --keep sh -c 'touch a/HEAD c/HEAD d/config; mkdir b/objects'; held`, Want: "a/HEAD b/objects c/HEAD d/config"},

		{Name: "a venv lands whole or not at all", Script: listHeld + `
$J --cow . --keep sh -c 'v=.venv; ` + fakeVenv + `; touch f'; held; held .venv/lib; ls -A; held .venv; readlink .venv/bin/python; $JCTL diff --list
$J --cow . --keep touch .venv/lib/site-packages/n.py; held; $J --cow . --keep touch .venv/lib/site-packages/o.{py,pth}; held; ls .venv/lib/site-packages | xargs`,
			Want: ".venv\n.venv\nf\n\n/usr/bin/python3\n\n.venv\nm.py n.py"},

		{Name: "one among other files takes only its own parts along", Script: listHeld + `
$J --cow . --keep sh -c 'v=.; ` + fakeVenv + `; touch f .envrc'; held; ls -A; held pyvenv.cfg; ls -A . bin | xargs`,
			Want: ".envrc pyvenv.cfg\nf\n\n.: bin f lib pyvenv.cfg bin: activate python"},

		{Name: "no one else gains the right to write", Script: listHeld + `umask 022; chmod 755 .; touch old shared; chmod 666 shared
$J --cow . --keep sh -c 'mkdir d; touch d/f; echo x >shared; chmod 666 d/f old; chmod 777 d'
$JCTL diff last 2>&1 | grep -c 'its mode will be'; $JCTL apply last 2>&1 | grep -c 'not 777.*2 more'; stat -c '%n %a' d d/f old shared | xargs
umask 002; $J --cow . --keep touch group; held; stat -c %a group`, Want: "3\n1\nd 755 d/f 644 old 644 shared 666\n\n664"},
	})
}

func TestDiffNamesFoldersAndModes(t *testing.T) {
	run(t, []harness.Case{{Name: "in the stat and on stderr", Script: `umask 022; mkdir -p p/gone; cd p; touch gone/f plain private; chmod 600 private
$J --cow . --keep sh -c 'mkdir -p n/m; touch n/m/f run; chmod 700 n/m; chmod 400 n/m/f; chmod 755 run plain private; ln -s run link; rm -r gone'
$JCTL diff --stat last 2>&1 | tr -s ' '`, Want: `deleted gone/f | +0 -0
added link | +1 -0, link to run
added n/m/f | +0 -0
modified plain | +0 -0, executable
modified private | +0 -0, executable
added run | +0 -0, executable
6 files changed, 1 insertion(+), 0 deletions(-)
jailctl: gone: a folder is deleted
jailctl: n: a folder is added
jailctl: n/m: its mode is 700
jailctl: n/m/f: its mode is 400
jailctl: private: its mode goes from 600 to 755`}})
}

func TestApplySaysWhichFolderItChanges(t *testing.T) {
	run(t, []harness.Case{{Name: "on stderr, on a terminal and in JSON", Needs: []string{"script"}, Script: `mkdir p; said() { sed -E "s#$PWD#TOP#; s/[0-9a-f]{16}/ID/; s/\r//"; }
$J --cow p:/p --keep touch /p/a /p/b /p/c; $JCTL apply last a 2>&1 | said; script -qc '$JCTL apply last b 2>/dev/null' /dev/null | said; $JCTL apply --json last 2>&1 | jq -c .folders | said`,
		Want: "jailctl: applying run ID to TOP/p\nadded    TOP/p/a\napplying run ID to TOP/p\nadded    TOP/p/b\n[\"TOP/p\"]"}})
}
