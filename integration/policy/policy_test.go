package policy

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestPolicyFile(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "as Windows saves it, and with a typo", Short: true, Script: `
printf '\xef\xbb\xbfmemory = "256 mb"\r\n\r\ntimeout = "5m"\r\n' >a.toml; $J --policy a.toml --json true | grep -o '"memory_bytes":[0-9]*'
printf '\nmemroy = "256M"\n' >b.toml; $J --policy b.toml true 2>&1; echo $?`,
			Want: "\"memory_bytes\":268435456\njail: --policy b.toml: line 2: there is no key \"memroy\"; did you mean memory?\n125"},

		{Name: "paths are relative to the file, and flags win", Script: `
mkdir -p p/data; echo hello >p/data/f
printf 'version = 1\nrw = ["data:/d"]\naudit = "runs"\n[env]\nA = "file"\nB = "file"\n' >p/jail.toml
$J --policy p/jail.toml --env B=flag --ro p/data:/d sh -c 'cat /d/f; echo $A $B; touch /d/new'; ls p p/data | xargs`,
			Want: "hello\nfile flag\np: data jail.toml runs p/data: f"},

		{Name: "json and result", Script: `
mkdir p; printf 'json = true\nresult = "r.json"\n' >p/a.toml
$J --policy p/a.toml echo hi | grep -c '"stdout":"hi'; $J --json=false --policy p/a.toml echo hi; grep -c exited p/r.json`, Want: "1\nhi\n1"},

		{Name: "never loaded unless named", Script: `echo 'env = ["A=1"]' | tee jail.toml >.jail.toml; $J sh -c 'echo "[$A]"'`, Want: "[]"},

		{Name: "from a pipe", Script: `echo hi >f; $J --policy <(echo 'ro = "f:/f"') cat /f`, Want: "hi"},

		{Name: "missing, endless or a folder", Script: `for f in missing /dev/zero .; do $J --policy $f echo ran; echo $?; done`, Want: "125\n125\n125"},

		{Name: "as many variables as allowed, and the last of a name wins", Script: `
{ echo '[env]'; seq -f 'V%.0f = "file"' 4998; } >p.toml
$J --policy p.toml --env V7=flag --env HOME=/tmp env >env; grep -c ^V env; grep -e ^V7= -e ^HOME= env`, Want: "4998\nV7=flag\nHOME=/tmp"},

		{Name: "too many values, in a file or over several", Script: `
{ echo '[env]'; seq -f 'V%.0f = "canary"' 5001; } >env.toml; $J --policy env.toml echo ran 2>&1
echo x >f; for key in in hide; do { echo "$key = ["; yes '"f",' | head -3000; echo ']'; } >p.toml; $J --ro . --policy p.toml --policy p.toml echo ran 2>&1; done
touch empty.toml; $J $(yes -- --policy=empty.toml | head -101) echo ran 2>&1`, Want: `
jail: --policy env.toml: --env: a flag may have at most 5000 values; give fewer, such as a folder or file that holds several
jail: --policy p.toml: --in: a flag may have at most 5000 values; give fewer, such as a folder or file that holds several
jail: --policy p.toml: --hide: a flag may have at most 5000 values; give fewer, such as a folder or file that holds several
jail: --policy may be given at most 100 times; join some of the files`},

		{Name: "the program cannot rewrite it", Script: `
mkdir -p p/conf; echo 'rw = [".."]' >p/conf/jail.toml; cd p
$J --policy conf/jail.toml sh -c 'echo "allow-secrets = true" >>conf/jail.toml; rm conf/jail.toml; mv conf old; touch made'; ls; cat conf/jail.toml`,
			Want: "conf\nmade\nrw = [\"..\"]"},
	})
}
