package policy

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestNoRouteLeadsToWhatTheNextRunTrusts(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "outputs spare the policy, the log and credentials", Want: "x\nout = \".\"\ncanary\n0", Script: `
			echo 'out = "."' >p.toml; echo canary >.env
			$J --policy p.toml --audit a.jsonl sh -c 'for f in p.toml a.jsonl .env plain; do echo x >/out/$f; done' 2>/dev/null
			cat plain p.toml .env; grep -cx x a.jsonl`},
		{Name: "outputs spare jail's state", Want: "0", Script: `export JAIL_HOME=$PWD/o/state
			$J --out o sh -c 'mkdir -p /out/state/log; echo x >/out/state/log/audit.jsonl' 2>/dev/null; grep -cx x o/state/log/audit.jsonl`},
		{Name: "outputs cannot go to a home folder or a .git", Want: "125\n125\n125\n0", Script: `mkdir .git
			for dir in "$HOME" "$HOME/.ssh" .git/hooks; do $J --out "$dir" true; echo $?; done; $J --allow-secrets --out "$HOME" true; echo $?`},
		{Name: "apply holds the policy back", Want: "x\n0", Script: `printf 'cow = ["."]\nkeep = true\n' >p.toml
			$J --policy p.toml sh -c 'echo "allow-secrets = true" >>p.toml; echo x >f'; $JCTL apply last >/dev/null 2>&1; cat f; grep -c secrets p.toml`},
		{Name: "a link to the policy in a writable share is refused", Want: "125", Script: `echo 'rw = ["."]' >real.toml; ln -s real.toml l.toml
			$J --policy l.toml true; echo $?`},
		{Name: "a link that jail was started by cannot be replaced", Want: "link", Script: `mkdir bin; ln -s "$J" bin/jail
			bin/jail --rw . sh -c 'rm bin/jail; echo planted >bin/jail' 2>/dev/null; test -L bin/jail && echo link`},
		{Name: "a planted link grants nothing", Want: "125\n125\n125\n0", Script: `mkdir p p/in private; cd p
			$J --rw . sh -c 'ln -s ../private planted; ln -s in inner'
			for flag in --ro --in --out; do $J --rw . $flag planted true; echo $?; done; $J --rw . --in inner true; echo $?`},
		{Name: "a planted link does not redirect the result", Want: "125\n125\n125\n125\ncanary", Script: `mkdir p; echo canary >victim; cd p
			$J --rw . sh -c 'ln -s ../victim r.json; ln -s .. up'
			for name in r.json up/victim; do $J --rw . --result $name true; echo $?; done
			$J --result r.json --timeot 5 --rw . true; echo $?
			S=$($JCTL session start --rw .); $J --session $S --result r.json true; echo $?; $JCTL session stop $S >/dev/null; cat ../victim`},
		{Name: "a planted link does not choose a toolchain", Want: "1", Script: `mkdir -p p private/bin; cp /bin/true private/bin/t; cd p
			$J --rw . ln -s ../private venv; $J --rw . --tool venv/bin/t true 2>&1 | grep -c planted`},
		{Name: "a job cannot extend the next one's packages", Want: "a==1", Script: `echo a==1 >requirements.txt
			echo '{"argv": ["sh", "-c", "echo b==1 >>requirements.txt"]}' | $JCTL batch --rw . --allow-packages requirements.txt >/dev/null 2>&1; cat requirements.txt`},
		{Name: "a parent folder is the real one", Want: "1", Script: `mkdir -p real/sub; ln -s real/sub link; cd link
			$J --out ../res sh -c 'echo 1 >/out/f'; cat ../res/f`},
	})
}
