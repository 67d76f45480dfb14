package integration

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestFlags(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "flags end at the command", Short: true, Script: `$J printf '%s ' -t --plan --version -- x`, Want: "-t --plan --version -- x"},

		{Name: "or at --", Script: `$J -t 60 -- echo --json; $J -- --json; echo $?`, Want: "--json\n127"},

		{Name: "there are no subcommands", Script: `echo a >a; echo b >b; $J -r . diff a b | head -1`, Want: "1c1"},

		{Name: "--env passes or sets", Short: true, Script: `
PASSED=1 $J --env PASSED --env SET=a,b=c --env EMPTY= --env HOME=/tmp --env TWICE=1 --env TWICE=2 \
	sh -c 'echo "$PASSED $SET [${EMPTY-unset}] $HOME $TWICE"'`, Want: "1 a,b=c [] /tmp 2"},

		{Name: "--env PATH is where the command is looked for", Script: `
mkdir d; printf '#!/bin/sh\necho found\n' >d/tool; chmod +x d/tool; $J --ro d:/d --env PATH=/d tool`, Want: "found"},

		{Name: "--env values stay off jail's own processes", Script: `
$J --env GODEBUG=inittrace=1 --without cgroup true 2>&1; echo $?`, Want: "0"},
	})
}

func TestHelpAndVersion(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.Self(t)
	c.Jail("--help").Run().WantCode(0).WantQuiet().WantStdout(
		"--memory", "--cpus", "--pids", "--disk", "--timeout", "--env", "--ro", "--rw", "--json")
	c.Script(`$J --version | grep -c '^jail .'; echo "${PIPESTATUS[0]}"`, "1\n0")
}

func TestPlan(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		shared := c.Mkdir("shared")
		c.Setenv("SECRET", "canary")
		c.Bash(`set -o pipefail; $J --plan --rw shared:/mine --pids 77 --env SECRET touch /mine/ran | tee plan | tr A-Z a-z`).Run().
			WantCode(0).WantStdout("user", "pid", "mount", "net", "ipc", "uts", "cgroup", "landlock", "seccomp", "/usr", "/proc", "/mine", "77")
		c.Script(`grep -qF `+shared+` plan && echo named; grep -c canary plan; ls shared`, "named\n0")
	})
}
