package audit

import (
	"strings"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

const (
	defaultLog = `log=$JAIL_HOME/log/audit.jsonl; `
	// fill makes the log named by $log large enough to rotate.
	fill = `fill() { head -c 9000000 /dev/zero | tr '\0' ' ' >>"$log"; echo >>"$log"; }; `
)

func TestLog(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "a run is logged without its environment's values or its output", Short: true, Script: defaultLog + `
PASSED=canary $J --json --env TOKEN=canary --env PASSED sh -c 'echo $TOKEN; echo $PASSED >&2; exit 3' >/dev/null
$JCTL log --json | grep -o -e '"exit_code":3' -e '"env":[^]]*]'; grep -r canary "$JAIL_HOME" | wc -l; stat -c %a "$log"`,
			Want: "\"exit_code\":3\n\"env\":[\"TOKEN\",\"PASSED\"]\n0\n600"},

		{Name: "the log has the result that the caller got", Script: `
$J --json -m 64M --ro . unshare -U true >r; $JCTL log --json "$(jq -r .id r | cut -c1-6)" >l
jq -s '(.[0] | .stderr = "") as $r | .[1] | contains($r), .command == ["unshare", "-U", "true"], .policy == {ro: ["."]}' r l`, Want: "true\ntrue\ntrue"},

		{Name: "inputs are logged with their hashes", Script: `
echo data >f; $J --in f true; $JCTL log --json | jq -r '.inputs[] | .sha256 + "  " + .source' | sha256sum -c --quiet && echo right`, Want: "right"},

		{Name: "a refusal is logged, without what it quoted", Script: `
$J --ro "$HOME" true; $J --env =canary true; $J --allow-host 'http://user:"canary@x.invalid' true
$JCTL log --json --failed | jq -r .status; grep -r canary "$JAIL_HOME" | wc -l`, Want: "error\nerror\nerror\n0"},

		{Name: "filters", Script: `
$JCTL log; $J true; $J false; $J sh -c 'unshare -U true; true'; $J --audit off echo; $J --plan id >/dev/null
for flags in "" --failed --denied "--since 1h -n 2" "--since 2999-01-01" last; do echo "[$($JCTL log --json $flags | jq -r '.command[0]' | xargs)]"; done
$JCTL log --since soon; echo $?; $JCTL log nosuchid; echo $?; $JCTL log | grep -c 'exited 1.* false'; $JCTL log last | grep -c '^denied .*unshare'`,
			Want: "[true false sh]\n[false]\n[sh]\n[false sh]\n[]\n[sh]\n125\n125\n1\n1"},

		{Name: "control characters are escaped", Script: `
$J true $'\e[2J\nforged'; { $JCTL log; $JCTL log last; } >out; grep -c -e $'\e' -e ^forged out; grep -c forged out`, Want: "0\n2"},

		{Name: "a torn line costs only itself", Script: defaultLog + `
$J true one; printf '{"schema":1,"event":"sta' >>"$log"; $J true two; $JCTL log --json 2>err | jq -r '.command[1] + " " + .status'
grep -c damaged err; tail -2 "$log" | jq -r .event`, Want: "one exited\ntwo exited\n1\nstart\nend"},

		{Name: "parallel runs across a rotation lose nothing", Script: defaultLog + fill + `
$J true 0; fill; for i in $(seq 20); do $J true $i & done; wait
$JCTL log --json | jq -s 'map(select(.status == "exited") | .command[1]) | unique | length'; ls -A "$JAIL_HOME/log"; stat -c %a "$log"`,
			Want: "21\naudit.jsonl\naudit.jsonl.1\n600"},

		{Name: "only three older parts are kept", Script: `log=a.log; ` + fill + `
for i in 1 2 3 4 5; do $J --audit a.log true $i; fill; done; ls -A | xargs; $JCTL log --audit a.log --json | jq -r '.command[1]' | xargs`,
			Want: "a.log a.log.1 a.log.2 a.log.3\n2 3 4 5"},

		{Name: "a named log must be writable, and the default only warns", Script: `
mkfifo unread; for log in missing/log . /dev/full unread; do $J --audit $log echo ran; echo $?; done
touch file; JAIL_HOME=$PWD/file/x $J echo ran 2>err; grep -c 'not logged' err`, Want: "125\n125\n125\n125\nran\n1"},

		{Name: "a log may be a pipe", Script: `$J --audit /dev/fd/3 true 3>&1 | jq -r .event`, Want: "start\nend"},

		{Name: "a log in a writable share cannot be altered", Short: true, Script: `
mkdir -p p/d; cd p
for flag in --allow-secrets=false --allow-secrets; do
	$J --rw . $flag --audit d/log sh -c 'echo forged >>d/log; : >d/log; ln d/log a && echo forged >a; rm d/log; mv d e
		echo "{\"schema\":1,\"event\":\"start\",\"id\":\"1\"}" >d/log.1'
done; ls; wc -l <d/log; $JCTL log --audit d/log | wc -l`, Want: "d\n4\n2"},

		{Name: "nor the default one, nor one behind a link", Script: defaultLog + `
$J --rw "$HOME" --allow-secrets sh -c ': >"$1"; mv "$2" "$2.old"' sh "$log" "$JAIL_HOME"; wc -l <"$log"
mkdir p; ln -s ../real p/link; $J --rw p --audit p/link true; echo $?`, Want: "2\n125"},
	})
}

func TestRunningThenLost(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		status := func(flags ...string) string {
			out := c.Ctl(append([]string{"log", "--json"}, flags...)...).Run().WantCode(0).Stdout
			if out == "" {
				return ""
			}
			return harness.Decode[struct{ Status string }](t, out).Status
		}
		run := c.Jail("sh", "-c", "echo up; sleep 600").Start()
		run.Await("up")
		if got, failed := status(), status("--failed"); got != "running" || failed != "" {
			t.Errorf("a run in progress is %q, and among the failed %q", got, failed)
		}
		run.Signal(syscall.SIGKILL)
		run.Wait()
		if got := status("--failed"); got != "lost" {
			t.Errorf("a killed run is %q", got)
		}
		c.WantNoProcesses()
		c.Jail("--audit", "off", "true").Run().WantCode(0) // sweeps the killed run's cgroup
	})
}

// While a program has the log in a share, a fresh file in its place would be open to it.
func TestLogInAShareIsNotRotatedAway(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		run := c.Jail("--rw", ".", "--audit", "log", "sh", "-c", "echo up; sleep 600").Start()
		run.Await("up")
		c.Script(`log=log; `+fill+`fill; $J --audit log true; ls`, "log")
		run.Signal(syscall.SIGTERM)
		run.Wait()
		c.Script(`$J --audit log true; ls`, "log\nlog.1")
	})
}

func TestEndOutlivesADeletedLog(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		run := c.Jail("--audit", "log", "sh", "-c", "echo up; sleep 600").Start()
		run.Await("up")
		c.Script("rm log", "")
		run.Signal(syscall.SIGTERM)
		run.Wait()
		if out := c.Ctl("log", "--audit", "log").Run().Stdout; !strings.Contains(out, "signaled") || !strings.Contains(out, "sleep 600") {
			t.Errorf("the log has %q", out)
		}
	})
}
