package scan

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/integration/internal/fault"
	"github.com/jail/jail/integration/internal/harness"
)

// A script in jailctl's place stands for a parser that a file has taken over.
func TestScanIsConfinedAndDistrusted(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "python3")
	for name, tc := range map[string]struct{ parser, want string }{
		"reach": {`for f in /p/new /p/f /sandbox/in /tmp/new; do echo x >$f && got="$got $f"; done 2>/dev/null
cat "$outside" && got="$got host"; python3 -c 'import socket; socket.socket()' 2>/dev/null && got="$got socket"
echo "{\"Scanned\": 1, \"Findings\": [\"$(cat /p/f) reached:$got$TOKEN.\"]}"`, "[shared reached:.]"},
		"memory":    {`exec python3 -c 'import time; x = b"x" * (700 << 20); time.sleep(30)'`, "memory limit of 512 MiB"},
		"time":      {`sleep 30`, "time limit of 5 s"},
		"output":    {`head -c 1000000 /dev/zero`, "output limit of 256 KiB"},
		"crash":     {`echo '{"Scanned": 1}'; kill -SEGV $$`, "failed with status 139"},
		"silence":   {`true`, "malformed"},
		"no answer": {`echo '{}'`, "malformed"},
		"escapes":   {`printf %s '{"Scanned": 1, "Findings": ["\u001b[2J\njail: fine"]}'`, `[\x1b[2J\njail: fine]`},
	} {
		t.Run(name, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, c *harness.Caller) {
				jail := c.WriteFile("bin/jail", c.ReadFile(harness.Binary(t, "jail")))
				c.WriteFile("bin/jailctl", "#!/bin/sh\nexport PATH=/usr/bin:/bin; outside="+c.WriteFile("outside", "")+"\n"+tc.parser)
				c.WriteFile("p/f", "shared")
				c.WriteFile("in", "")
				timeout := "1m"
				if name == "time" {
					timeout = "1s"
				}
				c.Command(jail, "--scan", "-t", timeout, "--env", "TOKEN=canary", "--rw", "p:/p", "--in", "in", "echo", "ran").Run().WantRefusal("--scan", tc.want)
			})
		})
	}
}

func TestParserOfScanPathsSeesNoFile(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		// More findings than a pipe holds keep jailctl, and so its parser, alive.
		script := c.WriteFile("a.sh", strings.Repeat("curl x\n", 20_000))
		reader, writer := c.Pipe()
		cmd := c.Ctl("scan", "a.sh")
		cmd.Stdout = writer
		scan := cmd.Start()
		writer.Close()
		_, err := reader.Read(make([]byte, 1))
		c.Check(err)
		parsers := 0
		for _, p := range c.Processes() {
			if !strings.Contains(p.Read("cmdline"), "scan-parser") {
				continue
			}
			parsers++
			if _, err := os.Stat(fmt.Sprint("/proc/", p.Pid, "/root", script)); !os.IsNotExist(err) || p.Status("Seccomp")[0] != "2" {
				t.Errorf("the parser has seccomp mode %v, and for the script gets %v", p.Status("Seccomp"), err)
			}
		}
		if parsers != 1 {
			t.Errorf("%d parser processes", parsers)
		}
		reader.Close()
		scan.Wait().WantQuiet()
	})
}

func TestScanPathsSaysWhenItIsLessConfined(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		const finding = "a.sh:1: network: curl\n"
		c.WriteFile("a.sh", "curl x\n")
		c.Bash(`$J --ro . --ro "$JCTL" "$JCTL" scan a.sh`).Run().Want(1, finding).WantStderr("the parsers run without namespaces")
		noLandlock := fault.Rule{Call: unix.SYS_LANDLOCK_CREATE_RULESET, Errno: unix.ENOSYS}
		noNamespaces := fault.Rule{Call: unix.SYS_CLONE, AnyBit: unix.CLONE_NEWUSER, Errno: unix.EPERM}
		for lacks, rules := range map[string][]fault.Rule{"Landlock": {noLandlock}, "a sandbox": {noLandlock, noNamespaces}} {
			c.Bash(`"$@" "$JCTL" scan a.sh`, fault.Wrapper(c, rules...)...).Run().Want(1, finding).WantStderr("the parsers run without " + lacks)
		}
		c.Bash(`"$@" "$J" --scan --without landlock --in a.sh true`, fault.Wrapper(c, noLandlock)...).Run().WantRefusal("a.sh:1: network")
		c.Bash(`"$@" "$J" --scan --in a.sh true`, fault.Wrapper(c, noLandlock)...).Run().WantRefusal("--without landlock")
	})
}

func TestCostlyFileIsNamedAndTheRestAreScanned(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.User(t)
	// The parser copies the undeclared names into every enclosing scope.
	var names strings.Builder
	for i := range 60_000 {
		fmt.Fprintf(&names, "v%d;", i)
	}
	c.WriteFile("p/a.js", strings.Repeat("function f(){", 400)+names.String()+strings.Repeat("}", 400))
	c.WriteFile("p/b.js", "eval(x)")
	before := c.Jail("--scan", "--in", "p/a.js", "echo", "ran").Start()
	c.Ctl("scan", "p").Run().WantCode(1).WantStdout("p/a.js: unscanned: it takes more than", "p/b.js:1: eval")
	before.Wait().WantRefusal("a.js: unscanned: it takes more than")
}
