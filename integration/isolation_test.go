package integration

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// Every target here is a canary or a listener that the test makes. Where the same probe can run
// unconfined it does, to show that it would notice.

func TestIsolation(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "the environment stays outside", Short: true, Script: `
export SECRET=canary; probe='env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; echo looked'
$J sh -c "$probe" | grep -ao -e canary -e 'looked$' | sort -u`, Want: "looked"},

		{Name: "the caller's files stay outside", Short: true, Script: `
echo canary | tee near >"$HOME/far"; chmod -R a+rX ..
probe='cat near "$1/near" "$2/far" "/proc/1/root$1/near" /proc/1/cwd/near; echo looked'
$J sh -c "$probe" sh "$PWD" "$HOME"`, Want: "looked"},

		{Name: "only the three streams are inherited", Short: true, Script: `
echo canary >f; $J sh -c 'ls /proc/$$/fd; true' 3<f 9<f 200<f`, Want: "0\n1\n2"},

		{Name: "an input file cannot be changed through its descriptor", Short: true, Script: `
echo canary >f; chmod 666 f
$J sh -c 'echo changed >/dev/stdin; truncate -s 0 /proc/self/fd/0; echo tried' <f; cat f`, Want: "tried\ncanary"},

		{Name: "nor can its mode or its times", Script: `
echo canary >f; chmod 644 f; touch -d @1000 f
$J sh -c 'chmod 777 /proc/self/fd/0; touch /proc/self/fd/0; echo tried' <f; stat -c '%a %Y' f`, Want: "tried\n644 1000"},

		{Name: "a log open for appending cannot be read or emptied", Script: `
echo canary >log; chmod 666 log
$J sh -c 'truncate -s 0 /proc/$$/fd/1; echo tried' 2>err >>log
$J sh -c 'exec 3>&1; timeout 0.2 head -1 /proc/self/fd/3 >&2' 2>>err >>log
cat log; grep -c canary err`, Want: "canary\ntried\n0"},

		{Name: "no privileges", Short: true, Script: `
$J awk '/^Cap/ && $2 !~ /^0+$/ || /^[UG]id/ && $2*$3*$4*$5 == 0 || /^(NoNewPrivs|Seccomp):/ {print $1, $2}' /proc/self/status`,
			Want: "NoNewPrivs: 1\nSeccomp: 2"},

		{Name: "no namespace within the namespace", Short: true, Script: `
unshare --user echo outside; $J unshare --user echo inside; echo $?`, Want: "outside\n1"},

		{Name: "the writable folders start empty every time", Short: true, Script: `
job='for d in /sandbox /tmp /dev/shm /home/sandbox; do ls -A $d; echo x >$d/left || exit; done; echo "$PWD $HOME"'
$J sh -c "$job"; $J sh -c "$job"`, Want: "/sandbox /home/sandbox\n/sandbox /home/sandbox"},

		{Name: "the system folders are read-only mounts", Script: `
$J awk '$5 ~ "^/(usr|bin|sbin|lib)" {n++; if ($6 !~ /^ro,/) print} END {print (n > 0)}' /proc/self/mountinfo`, Want: "1"},

		{Name: "nothing else of the host is there", Script: `
$J sh -c 'for p in /root/* /root/.[a-z]* /boot/* /var/log/* /run/*/* /srv/* /mnt/* /etc/shadow /etc/ssh /etc/sudoers /etc/ssl/private/*; do test ! -e "$p" || echo "$p"; done; ls /home; find /dev -type b'`,
			Want: "sandbox"},

		{Name: "only its own processes are visible", Script: `$J sh -c 'set -- /proc/[0-9]*; echo $#'`, Want: "2"},

		{Name: "the only interface is loopback", Script: `$J awk -F: 'NR > 2 {print $1}' /proc/net/dev | grep -x ' *lo'; $J tail -n +2 /proc/net/route`, Want: "lo"},

		{Name: "PID 1 gives nothing away", Script: `
$J sh -c 'for f in environ maps; do cat /proc/1/$f; done; readlink /proc/1/exe /proc/1/fd/*; echo looked'`, Want: "looked"},
	})
}

func TestDefaultEnvironment(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Setenv("TERM", "vt100")
		c.Setenv("TZ", "UTC")
		c.Script(`$J env | cut -d= -f1 | sort | xargs; $J printenv LANG TERM TZ TMPDIR`,
			"HOME LANG PATH TERM TMPDIR TZ USER\nC.UTF-8\nvt100\nUTC\n/tmp")

		c.WriteFile("tools/hello", "#!/bin/sh\necho hello\n")
		c.Script(`PATH=$PWD/tools:$PATH; $J printenv PATH | grep -c tools; $J --ro tools hello`, "0\nhello")
	})
}

func TestHostListenersAreOutOfReach(t *testing.T) {
	harness.Need(t, "perl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		tcp, err := net.Listen("tcp", "127.0.0.1:0")
		c.Check(err)
		defer tcp.Close()
		abstract, err := net.Listen("unix", "@"+c.Dir)
		c.Check(err)
		defer abstract.Close()

		probe := []string{"-le", `
socket T, 2, 1, 0; print connect(T, pack "SnC4x8", 2, $ARGV[0], 127, 0, 0, 1) ? "reached" : "no";
socket U, 1, 1, 0; print connect(U, pack "Sxa*", 1, $ARGV[1]) ? "reached" : "no"`,
			fmt.Sprint(tcp.Addr().(*net.TCPAddr).Port), c.Dir}
		c.Command("perl", probe...).Run().Want(0, "reached\nreached\n")
		c.Jail(append([]string{"perl"}, probe...)...).Run().Want(0, "no\nno\n")
	})
}

func TestProgramIsNotRootOnTheHost(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		cmd := c.Jail("sleep", forever)
		if c.UID == 0 {
			cmd.SysProcAttr.Credential = &syscall.Credential{Groups: []uint32{0}} // as after a login
		}
		run := cmd.Start()
		program := c.Process("sleep")
		for _, key := range []string{"Uid", "Gid", "Groups"} {
			ids := program.Status(key)
			if key != "Groups" && len(ids) != 4 || c.UID == 0 && slices.Contains(ids, "0") {
				t.Errorf("on the host, the program has %s %v", key, ids)
			}
		}
		if caps := program.Status("CapPrm"); len(caps) != 1 || strings.Trim(caps[0], "0") != "" {
			t.Errorf("the program has capabilities %v", caps)
		}
		pid1 := c.Process("jail-init")
		harness.Eventually(t, "PID 1 to give up its privileges", func() bool {
			return slices.Equal(pid1.Status("Uid"), program.Status("Uid")) && slices.Equal(pid1.Status("CapPrm"), program.Status("CapPrm"))
		})
		run.Signal(syscall.SIGTERM)
		run.Wait()
	})
}

func TestEveryNamespaceIsNew(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		var links []string
		for _, kind := range []string{"user", "pid", "mnt", "net", "ipc", "uts", "cgroup"} {
			links = append(links, "/proc/self/ns/"+kind)
		}
		inside := strings.Fields(c.Jail(append([]string{"readlink"}, links...)...).Run().WantCode(0).Stdout)
		for i, link := range links {
			host, err := os.Readlink(link)
			c.Check(err)
			if i >= len(inside) || inside[i] == host {
				t.Errorf("the host has %s and the program %v", host, inside)
			}
		}
	})
}
