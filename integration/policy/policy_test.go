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

		{Name: "the program cannot rewrite it", Script: `
mkdir -p p/conf; echo 'rw = [".."]' >p/conf/jail.toml; cd p
$J --policy conf/jail.toml sh -c 'echo "allow-secrets = true" >>conf/jail.toml; rm conf/jail.toml; mv conf old; touch made'; ls; cat conf/jail.toml`,
			Want: "conf\nmade\nrw = [\"..\"]"},
	})
}
