package integration

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

const bare = "$J --without namespaces "

func TestWithoutNamespaces(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "scratch space works and is removed", Short: true, Want: "x\nx\nx\ngone", Script: bare +
			`sh -c 'for d in . "$HOME" "$TMPDIR"; do echo x >$d/f; cat $d/f; done; mkdir -p d/e; chmod 0 d; pwd >&2' 2>err
			test -e "$(grep -v ^jail: err)" || echo gone`},
		{Name: "host files stay closed", Short: true, Want: "tweet\nend\ntweet", Script: `chmod 777 .; echo tweet >f; chmod 666 f; cat f
			` + bare + `sh -c 'cat "$1"; ls "${1%/f}"; echo x >"$1"; truncate -s 0 "$1"; rm -f "$1"; echo end' _ "$PWD/f" 2>/dev/null; cat f`},
		{Name: "shares work in place", Want: "in\nrefused\nin", Script: `chmod 755 . ..; mkdir -m 777 r w; echo in >r/f
			` + bare + `--ro r --rw w sh -c 'cat $1/r/f; cp $1/r/f $1/w; touch $1/r/g 2>/dev/null || echo refused' _ "$PWD"; cat w/f`},
		{Name: "the environment of other processes stays closed", Want: "0", Script: `export CANARY=tweet
			` + bare + `sh -c 'env; cat /proc/$1/environ /proc/$1/cmdline' _ $$ 2>/dev/null | grep -ac tweet`},
		{Name: "what cannot be honoured is refused", Want: "125\n125\n125\n125", Script: `mkdir -m 777 w w/r
			for f in '--ro w:/elsewhere' '--rw w --ro w/r' '--out o' '--allow-host localhost:1'; do ` + bare + `$f echo ran; echo $?; done`},
		{Name: "hiding is never ignored", Want: "125\nclosed", Script: bare + `--hide /usr/bin/id true; echo $?
			` + bare + `--hide /etc/passwd cat /etc/passwd 2>/dev/null || echo closed`},
		{Name: "the result says what is missing", Want: "0\ntrue\nnone", Script: bare +
			`--json true | jq -r '(.layers.namespaces | length), (.layers.unconfined | length > 0), .enforcement.disk'`},
		{Name: "the tree ends with the program", Short: true, Want: "done\n0", Script: bare +
			`sh -c 'setsid sleep 40 & (sleep 40 &); echo done' | timeout 30 cat; echo $?`},
		{Name: "memory is limited", Want: "memory", Script: bare +
			`--json -m 32M sh -c 'exec perl -e "\$x = q(x) x (256<<20); sleep 20"' | jq -r .status`},
		{Name: "time is limited", Want: "124", Script: bare + `-t 200ms sh -c 'setsid sleep 40 & sleep 40'; echo $?`},
	})
}

func TestWithoutNamespacesReachesNoListener(t *testing.T) {
	harness.Need(t, "perl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		c.Check(err)
		defer listener.Close()
		port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
		connect := []string{"perl", "-MIO::Socket::INET", "-e", `print IO::Socket::INET->new("127.0.0.1:$ARGV[0]") ? "open" : "shut"`, port}
		c.Jail(append([]string{"--without", "namespaces"}, connect...)...).Run().Want(0, "shut")
		c.Jail(append([]string{"--without", "namespaces,seccomp"}, connect...)...).Run().Want(0, "open")
	})
}

func TestWithoutNamespacesSignalsStayInsideOrItSaysSo(t *testing.T) {
	c := harness.User(t)
	output := c.Bash(`sleep 60 & trap "kill $!" EXIT; ` + bare + `--json kill -0 $!`).Run()
	stated := strings.Contains(output.Stdout, "can be signalled")
	if reached := output.Result().ExitCode == 0; reached != stated {
		t.Errorf("the signal arrived: %v, but the result is %s", reached, output.Stdout)
	}
}

func TestWithoutNamespacesAKilledJailLeavesNothing(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		running := c.Jail("--without", "namespaces", "sh", "-c", `setsid sleep 60 & echo "$PWD" ready; sleep 60`).Start()
		scratch := filepath.Dir(strings.Fields(running.Await("ready").Stdout)[0])
		running.Signal(syscall.SIGKILL)
		running.Wait()
		c.WantNoProcesses()
		if _, err := os.Stat(filepath.Dir(scratch)); !os.IsNotExist(err) {
			t.Errorf("the scratch folder is still there: %v", err)
		}
	})
}
