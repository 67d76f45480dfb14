package audit

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// compareMounts prints the plan's mounts under /d, and fails unless the run has exactly those.
const compareMounts = `compare() {
	$J "$@" --plan true | sed -n '/^mounts:/,/^landlock:/p' | awk '$1 ~ "^/d(/|$)" { print $1 }' | sort -u >planned
	$J "$@" cut -d' ' -f5 /proc/self/mountinfo | grep -E '^/d(/|$)' | sort -u | diff planned - && xargs <planned
}; `

func TestPlanShowsTheLogsMounts(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "a log that is yet to be made", Script: compareMounts + `
mkdir -p d/sub; $J --rw d:/d --audit d/run.log --plan true >/dev/null; ls d
compare --rw d:/d --audit d/run.log; compare --rw d:/d --allow-secrets --audit d/sub/log; compare --ro d:/d --audit d/other`,
			Want: "sub\n/d /d/run.log\n/d /d/sub /d/sub/log\n/d /d/other"},

		{Name: "a log that the run rotates", Script: compareMounts + `log=d/log; ` + fill + `
mkdir d; fill; compare --rw d:/d --audit d/log; fill; compare --rw d:/d --allow-secrets --audit d/log`,
			Want: "/d /d/log /d/log.1\n/d /d/log /d/log.1 /d/log.2"},

		{Name: "its folder is held in place though the rotation goes otherwise", Script: `log=d/sub/log; ` + fill + `
mkdir -p d/sub; fill; touch $log.2; $J --rw d:/d --audit $log mv /d/sub /d/moved; ls d`, Want: "sub"},

		{Name: "a log behind a dangling link", Script: compareMounts + `
mkdir d; ln -s d/log link; compare --rw d:/d --audit link`, Want: "/d /d/log"},

		{Name: "without namespaces the log is said to be readable", Script: `
mkdir -m 755 d; $J --json --without namespaces --ro d --audit d/log true | jq -r '.layers.unconfined[]' | grep -c 'd/log can be read'`, Want: "1"},
	})
}

func TestPlanNamesTheHostGuard(t *testing.T) {
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		c.Jail("--without", "namespaces", "--plan", "true").Run().WantStdout("a guard against sockets")
	})
}

func TestDefaultLogInAShareMayFail(t *testing.T) {
	t.Parallel()
	harness.User(t).Script(`mkdir -p d/state/log; chmod 500 d/state/log
JAIL_HOME=$PWD/d/state $J --rw d --allow-secrets echo ran 2>err; grep -c 'not logged' err`, "ran\n1")
}
