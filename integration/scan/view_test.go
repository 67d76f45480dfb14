package scan

import (
	"os"
	"os/exec"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/internal/stage"
)

// A file made by plant gives a finding that quotes the canary. sees says whether a scan read it.
const probes = `plant() { echo 'K=/CANARY/.ssh/k' >"$1"; }
sees() { $J --scan "$@" >out 2>&1; local status=$?; if grep -q 'credential: /CANARY' out; then echo seen; elif [ $status = 125 ]; then cat out; else echo unseen; fi; }
mkdir -m 755 p; `

func TestScanSeesWhatTheRunWould(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "a hidden file", Short: true, Script: probes + `plant p/.env
for flag in --ro --rw --cow --in; do sees $flag p:p sh p/.env; done; sees --ro p:p --allow-secrets sh p/.env`,
			Want: "unseen\nunseen\nunseen\nunseen\nseen"},

		{Name: "--hide", Script: probes + `plant p/a.sh
for flag in --ro --in; do sees $flag p:p --hide a.sh sh p/a.sh; sees $flag p:p sh p/a.sh; done`, Want: "unseen\nseen\nunseen\nseen"},

		{Name: "git's files without their logins", Script: probes + `mkdir -p p/.git/logs; echo 'echo https://me:CANARY@git.test/p' | tee p/.git/config >p/.git/logs/HEAD
for flags in '--ro p:p' '--rw p:p' '--cow p:p --keep' '--in p --keep'; do $J --scan $flags sh -c 'sh p/.git/config; sh p/.git/logs/HEAD'; done | grep -o 'https.*' | uniq -c | xargs`,
			Want: "8 https://git.test/p"},

		{Name: "the log", Script: probes + `plant p/log.sh
for flag in --ro --in; do sees $flag p:p --audit p/log.sh sh p/log.sh; done; sees --ro p:p sh p/log.sh`, Want: "unseen\nunseen\nseen"},

		{Name: "links lead where they do inside", Script: probes + `plant outside.sh; mkdir -p q/sub; plant q/in.sh; plant p/.env
ln -s "$PWD/outside.sh" p/absolute; ln -s ../outside.sh p/relative; ln -s .env p/secret; ln -s /q/in.sh p/inside; ln -s /q/sub p/dir
for flag in --ro --in; do for name in absolute relative secret inside dir/../in.sh; do sees $flag p:p --ro q:/q sh p/$name; done | xargs; done
sees --ro q:/q -C /q sh /proc/self/cwd/in.sh`, Want: "unseen unseen unseen seen seen\nunseen unseen unseen seen seen\nseen"},

		{Name: "a share inside an input is read only where it is named", Script: probes + `mkdir q; plant q/a.sh
sees --in p:/sandbox --ro q:q true; sees --in p:/sandbox --ro q:q sh q/a.sh`, Want: "unseen\nseen"},

		{Name: "a tool behind a link", Script: probes + `plant p/t.sh; chmod 755 p/t.sh; mkdir q; ln -s ../p/t.sh q/t.sh
sees --tool q/t.sh sh "$PWD/q/t.sh"`, Want: "seen"},

		{Name: "a name that is not UTF-8", Script: probes + `plant p/$'\xff'; sees --ro p:p sh p/$'\xff'`, Want: "seen"},

		{Name: "a script behind a mode that the program could change", Script: probes + `mkdir p/d; plant p/d/a.sh; chmod 0 p/d
$J --scan --rw p:p sh -c 'chmod 700 p/d; sh p/d/a.sh'; echo $?; chmod 700 p/d`, Want: "125"},

		{Name: "without namespaces", Script: probes + `chmod 755 . ..; plant p/a.sh; plant p/.env; mkdir -m 755 q; plant q/b.sh
bare="--without namespaces"; sees $bare --in p/a.sh true; grep -c -F '[/sandbox/a.sh:1' out; sees $bare --ro q sh "$PWD/q/b.sh"
sees $bare --in p --hide a.sh sh p/.env; sees $bare sh "$PWD/q/b.sh"`, Want: "seen\n1\nseen\nunseen\nunseen"},

		{Name: "a batch job's files, and no host path in its result", Script: probes + `plant p/a.sh; plant p/.env
$JCTL batch -j 1 --scan --ro p:/p >results <<'END'
{"argv": ["true"], "files": {"d/a.sh": "cat ~/.netrc"}}
{"argv": ["sh", "/p/a.sh"]}
{"argv": ["sh", "/p/.env"]}
END
jq -r '.error // .status' results | grep -o -e '\[[^ ]*' -e exited; grep -c "$PWD" results`, Want: "[/sandbox/d/a.sh:1:\n[/p/a.sh:1:\nexited\n0"},

		{Name: "the scan leaves no record, and a plan nothing at all", Script: `chmod 755 ..; mkdir -m 755 p q; echo true >p/a.sh; export TMPDIR=$PWD/q
flags="--scan --rw $HOME --allow-secrets --cow p:/p --in p --keep --out o"
before=$(find .. | sort); $J $flags --plan sh /p/a.sh | grep -c 'sources scanned.*: 2'; $J --scan --without namespaces --in p --plan true | grep -c 'sources scanned'
[ "$before" = "$(find .. | sort)" ] && echo unchanged; $J $flags sh /p/a.sh; $JCTL log | wc -l`, Want: "1\n1\nunchanged\n1"},
	})
}

// ramfs has no idmapped mounts, so root's --cow share is a copy there.
func TestScanOfACopiedShare(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.Root(t)
	c.Command("unshare", "--mount", "bash", "-c", probes+`mount -t ramfs -o mode=700 ramfs p; umask 077; plant p/a.sh; plant p/.env
sees --cow p:/p sh /p/a.sh; sees --cow p:/p sh /p/.env`).Run().WantLines("seen\nunseen")
}

func TestScanInAnImage(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "/bin/busybox", "tar")
	t.Parallel()
	// The image has no C library, and asks the loader for one of its own.
	const script = probes + `mkdir -p i/bin i/etc; cp /bin/busybox i/bin/sh; plant i/etc/a.sh; echo /planted.so >i/etc/ld.so.preload
tar -C i -c . | $JCTL image import small - >/dev/null; ln -s /etc/a.sh p/link; echo 'echo ran' >p/fine.sh
sees --image small --ro p:/p sh /p/link; sees --ro p:/p sh /p/link; $J --scan --image small --ro p:/p sh /p/fine.sh`
	const want = "seen\nunseen\nran"
	c := harness.User(t)
	c.Script(script, want)

	if !stage.Cgo() {
		harness.Skip(t, "a jailctl that is not static needs cgo and a C compiler, which make test installs")
	}
	c = harness.Self(t)
	c.Setenv("J", c.WriteFile("bin/jail", c.ReadFile(harness.Binary(t, "jail"))))
	build := exec.CommandContext(t.Context(), "go", "build", "-o", c.Path("bin/jailctl"), "./cmd/jailctl")
	build.Dir, build.Stderr = harness.ModuleRoot(t), os.Stderr
	c.Check(build.Run())
	c.Script(script, want)
}
