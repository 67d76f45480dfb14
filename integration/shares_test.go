package integration

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestShares(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "one to read and one to write", Short: true, Script: `
mkdir from to; echo data >from/f
$J -r from:/from -w to:/to sh -c 'cp /from/f /to/copy; rm /from/f; mkdir /from/d; echo more >>/from/f'
ls from; cat from/f to/copy; test -O to/copy -a -G to/copy && echo "the caller's"`, Want: "f\ndata\ndata\nthe caller's"},

		{Name: "the same path by default, and nothing beside it", Script: `
mkdir d; echo data >d/f; echo canary >beside
$J --ro d sh -c 'cat "$1/d/f"; ls "$1"' sh "$PWD"`, Want: "data\nd"},

		{Name: "single files", Script: `
echo 1 >r; echo 2 >w; $J --ro r:/etc/r --rw w:/w sh -c 'cat /etc/r >>/w; echo x >/etc/r'; cat r w`, Want: "1\n2\n1"},

		{Name: "files private to the caller can be used", Script: `
mkdir -m 700 d; echo data >d/f; chmod 600 d/f; $J --rw d:/d sh -c 'test -O /d/f && cp /d/f /d/g'; cat d/g`, Want: "data"},

		{Name: "shares nest in either order", Script: `
mkdir -p p/sub
$J --ro p/sub --rw p sh -c 'touch "$1/a" "$1/sub/a"' sh "$PWD/p"
$J --rw p --ro p/sub sh -c 'touch "$1/b" "$1/sub/b"' sh "$PWD/p"
$J --rw p/sub --ro p sh -c 'touch "$1/c" "$1/sub/c"' sh "$PWD/p"
find p -type f | sort`, Want: "p/a\np/b\np/sub/c"},

		{Name: "no mount point is made in the caller's tree", Script: `
mkdir outer inner; $J --rw outer:/o --ro inner:/o/new true; ls -A outer; echo checked`, Want: "checked"},

		{Name: "a missing mount point gets its own fix and no other", Script: `
mkdir d; $J --ro d:/o --ro d:/o/new true 2>err; echo $?; grep -c 'SRC:DST$' err`, Want: "125\n1"},

		{Name: "a link does not lead out", Script: `
mkdir d; echo canary >secret; ln -s ../secret d/near; ln -s "$PWD/secret" d/far
$J --rw d sh -c 'cd "$1" && cat near far ../secret; echo changed >far; echo tried' sh "$PWD/d"; cat secret`, Want: "tried\ncanary"},

		{Name: "a share named through a link", Script: `
mkdir real; echo data >real/f; ln -s real alias; $J --ro alias:/d cat /d/f; $J --ro alias cat "$PWD/alias/f"`, Want: "data\ndata"},

		{Name: "odd names", Script: `
d=$'a b,c\n\xff'; mkdir "$d"; echo data >"$d/f"; $J --ro "$d" cat "$PWD/$d/f"`, Want: "data"},

		{Name: "over the working folder", Script: `mkdir d; $J --rw d:/sandbox touch made; ls d`, Want: "made"},

		{Name: "a script in a share runs", Script: `
printf '#!/bin/sh\necho ran\n' >s; chmod +x s; $J --ro . ./s`, Want: "ran"},

		{Name: "git trusts a shared repository", Needs: []string{"git"}, Script: `
git init -q p; cd p; echo x >f; $J --rw . git add f; git status --short`, Want: "A  f"},

		{Name: "no set-id file is left", Short: true, Script: `
mkdir w; $J --rw w:/w sh -c 'cd /w; touch u g; chmod u+xs u; chmod g+xs g; install -m 6755 u i'
ls w | xargs; find w -type f -perm /6000`, Want: "g i u"},

		{Name: "nor made by open or mknod", Needs: []string{"python3"}, Script: `
mkdir w; $J --rw w:/w python3 -c '
import os
for make in lambda: os.open("/w/o", os.O_CREAT, 0o6755), lambda: os.mknod("/w/n", 0o106755), lambda: os.fchmod(os.open("/w/f", os.O_CREAT), 0o6755):
    try: make()
    except OSError: pass
print("tried")'; find w -type f -perm /6000`, Want: "tried"},

		{Name: "no file capability is left", Needs: []string{"python3"}, Script: `
mkdir w; touch w/f
$J --rw w:/w python3 -c 'import os, struct; print("trying"); os.setxattr("/w/f", "security.capability", struct.pack("<5I", 0x2000000, 1 << 10, 0, 0, 0))'
python3 -c 'import os; print("security.capability" in os.listxattr("w/f"))'`, Want: "trying\nFalse"},

		{Name: "the run starts in the caller's folder only if a share shows it", Script: `
mkdir -p p/sub; cd p/sub
test "$($J --ro .. pwd)" = "$PWD" && echo same; $J --ro ..:/p pwd; $J pwd`, Want: "same\n/p/sub\n/sandbox"},

		{Name: "--chdir", Script: `mkdir -p d/e; $J -C /tmp pwd; $J --ro d:/d --chdir /d/e pwd`, Want: "/tmp\n/d/e"},
	})
}

// The next run would execute whatever this one left in jail's place.
func TestShareCannotAlterTheBinaries(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Script(`
mkdir -p p/tools/bin; cp "$J" p/tools/bin/jail
if test -e "$JCTL"; then cp "$JCTL" p/tools/bin; else cp /bin/true p/tools/bin/jailctl; fi
state() { cksum p/tools/bin/*; stat -c '%n %a %i %h' p/tools/bin/*; }
state >before
p/tools/bin/jail --rw p:/p -C /p sh -c '
for f in tools/bin/jail tools/bin/jailctl; do
	echo x >>$f; chmod 0 $f; ln $f alias && echo x >>alias; echo x >new; mv -f new $f; rm -f $f
done
mv tools/bin tools/old; mv tools old; mkdir -p tools/bin; echo x >tools/bin/jail
echo tried >note'
cat p/note; state | diff before -`, "tried")
	})
}
