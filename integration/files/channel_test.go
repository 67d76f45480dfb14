package files

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestInputs(t *testing.T) {
	run(t, []harness.Case{
		{Name: "an input goes in and an output comes back", Short: true, Script: `
echo 'wc -l <data.txt >/out/n.txt' >job.sh; seq 10 >data.txt
$J --in job.sh --in data.txt --out res sh job.sh; cat res/n.txt; test -O res/n.txt -a -G res/n.txt && echo ours`, Want: "10\nours"},

		{Name: "a private copy can rename a folder", Short: true, Needs: []string{"perl"}, Script: `
mkdir -p p/d1; $J --in p sh -c 'cd p; perl -e "rename q(d1), q(d2)"; ls'; ls p`, Want: "d2\nd1"},

		{Name: "folders that only hold another input are no change", Script: `
mkdir p; touch a b
for job in true 'touch x/new'; do $J --json --in p:. --in a:x/y/a --ro b:x/z/b sh -c "$job" | jq -c '[.changes[].path | ltrimstr(env.PWD)]'; done`,
			Want: "[]\n[\"/p/x/new\"]"},

		{Name: "modes, times and links are copied", Script: `
mkdir -p p/ro; echo x >p/ro/f; chmod 700 p; chmod 4751 p/ro/f; ln -s ro/f p/l; touch -d @1000 p/ro/f; chmod 555 p/ro
$J --in p stat -c '%a %u %n' p p/ro p/ro/f; $J --in p sh -c 'readlink p/l; stat -c %Y p/ro/f'; chmod 755 p/ro`,
			Want: "700 1000 p\n555 1000 p/ro\n751 1000 p/ro/f\nro/f\n1000"},

		{Name: "names", Script: `
mkdir p; echo 1 >p/f; echo 2 >g; $J --in p:. --in g:a/b/c cat f a/b/c; cd p; $J --in . --in ../g:p/g cat p/f p/g`, Want: "1\n2\n1\n2"},

		{Name: "credentials stay out, and are no change", Script: `
mkdir -p p/.ssh p/sub; echo canary | tee p/.env p/.ssh/key p/sub/private >/dev/null; touch p/.env.example p/f
$J --json --in p --hide p/sub/private sh -c 'find p -type f | sort' | jq -j '.stdout, (.changes|length)'; echo
$J --in p --allow-secrets cat p/.env`, Want: "p/.env.example\np/f\n0\ncanary"},

		{Name: "--hide by any spelling", Script: `
mkdir p; touch p/{a,b,c,d}; $J --in p --hide p/a --hide b --hide /sandbox/p/c ls p`, Want: "d"},

		{Name: "changes to a copy are listed and applied", Script: `
mkdir p; echo 1 >p/a; echo 2 >p/b; echo 3 >f
$J --json --in p --in f:g --keep sh -c 'echo 9 >p/a; touch p/b; mkdir p/new; echo 8 >g' | changes
$JCTL diff last | grep '^+++'; $JCTL apply last >/dev/null; cat p/a f`,
			Want: "modified p/a\nadded p/new\nmodified f\n+++ b/f\n+++ b/p/a\n9\n8"},

		{Name: "a copy swapped for a link is not followed", Script: `
mkdir p; echo 1 >p/a; $J --json --in p sh -c 'rm -r p; ln -s /usr p' | changes`, Want: "deleted p/a"},

		{Name: "a failure does not call an input unshared", Script: `
echo 'exit 3' >job.sh; $J --json --in job.sh sh job.sh | jq -c '[.exit_code, .denials]'`, Want: "[3,[]]"},
	})
}

func TestRefusals(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Bash(`mkdir -p d e/d deep/$(printf 'x/%.0s' {1..130}); touch f; mkfifo pipe; head -c 2M /dev/zero >big`).Run().WantCode(0)
		for want, flags := range map[string][]string{
			"no such file":       {"--in", "absent"},
			"pipe":               {"--in", "pipe"},
			"under /sandbox":     {"--in", "f:../f"},
			"already a copy":     {"--in", "d", "--in", "e/d"},
			"lies in the share":  {"--rw", "d:/sandbox", "--in", "f"},
			"raise --disk":       {"--in", "big", "--disk", "1M"},
			"128 folders":        {"--in", "deep"},
			"copy a file with":   {"--cow", "f"},
			"add --cow":          {"--keep"},
			"that you can write": {"--out", "f"},
			"already a share":    {"--out", "res", "--rw", "d:/out"},
		} {
			c.Jail(append(flags, "echo", "ran")...).Run().WantRefusal(want)
		}
		c.Jail("--plan", "--in", "f", "--out", "res", "--cow", "d", "--keep", "true").Run().WantStdout("private copy of", "come back to", "copy-on-write")
		if c.Exists("res") {
			t.Error("a plan or a refusal made the folder for outputs")
		}
	})
}

func TestOutputs(t *testing.T) {
	run(t, []harness.Case{
		{Name: "only regular files and folders come back", Short: true, Script: `
echo canary >secret; $J --out res sh -c 'ln -s "$1" /out/link; mkfifo /out/pipe; mkdir /out/d; echo x >/out/d/f; chmod 4755 /out/d/f' _ "$PWD/secret" 2>err
(cd res; find . -mindepth 1 | sort); test -u res/d/f || echo plain; grep -c 'left behind' err`, Want: "./d\n./d/f\nplain\n2"},

		{Name: "listed with size and hash, whatever their modes", Script: `
$J --json --out res sh -c 'mkdir /out/d; echo hello >/out/d/f; chmod 0 /out/d/f /out/d /out' >r.json
jq -r '.outputs[] | "\(.sha256)  \(.path)"' r.json | sha256sum -c --quiet && jq '.outputs[].size' r.json`, Want: "6"},

		{Name: "after a timeout", Script: `$J -t 3s --out res sh -c 'echo partial >/out/f; exec sleep 60'; echo $?; cat res/f`, Want: "124\npartial"},

		{Name: "holes and hard links count in full", Script: `
$J --disk 1M --out res sh -c 'cd /out; truncate -s 64M a; head -c 600K /dev/zero >b; ln b c; echo x >d' 2>err
ls res; grep -c 'raise --disk' err`, Want: "b\nd\n2"},

		{Name: "depth is bounded", Script: `
$J --out res mkdir -p /out/$(printf 'x/%.0s' {1..140}) 2>err; find res -mindepth 1 | wc -l; grep -c '128 folders' err`, Want: "128\n1"},

		{Name: "no link on the host is followed, and a repository is left alone", Script: `
mkdir -p res/.git elsewhere; echo canary >secret; ln -s ../secret res/f; ln -s ../elsewhere res/d; echo old >res/g
$J --out res sh -c 'cd /out; mkdir d .git; echo x | tee f d/f .git/config g' 2>err
cat secret res/g; ls -A elsewhere res/.git; grep -c 'left behind' err`, Want: "x\ncanary\nx\nelsewhere:\n\nres/.git:\n3"},

		{Name: "jail itself is not replaced", Script: `
mkdir bin; cp "$J" bin/; bin/jail --out bin sh -c 'cd /out; echo x | tee jail jailctl other'; ls bin; cmp "$J" bin/jail && echo same`,
			Want: "x\njail\nother\nsame"},

		{Name: "a host that cannot take a file fails the run", Script: `
mkdir res; echo old >res/f; (ulimit -S -f 100; $J --audit off --out res bash -c 'ulimit -S -f hard; head -c 1M /dev/zero >/out/f'); echo $?; ls -A res; cat res/f`,
			Want: "125\nf\nold"},
	})
}

func TestOutputCountIsBounded(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	// Links count but are not written, which spares the host's disk.
	harness.Self(t).Jail("--out", "res", "perl", "-e", `symlink "x", "/out/$_" for 1..100000; open F, ">/out/z"`).Run().
		WantCode(0).WantStderr("/out/z was left behind", "past the first 100000", "99990 more")
}
