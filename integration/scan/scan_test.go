package scan

import (
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/fault"
	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/internal/stage"
)

func TestMain(m *testing.M) {
	fault.Init()
	harness.Main(m)
}

func needPythonParser(t *testing.T) {
	t.Helper()
	if !stage.Cgo() {
		harness.Skip(t, "the Python parser needs cgo and a C compiler, which make test installs")
	}
}

func TestScanPaths(t *testing.T) {
	harness.Long(t)
	needPythonParser(t)
	t.Parallel()
	c := harness.User(t)
	c.WriteFile("p/app/main.py", "import util, yaml\nimport numpy\nfrom os import system as s\ns('ls')\n")
	c.WriteFile("p/util.py", "print(1)\n")
	c.WriteFile("p/tool", "#!/usr/bin/env -S bash -e\ncat ~/.netrc\n")
	c.WriteFile("p/wide.js", "\xff\xfee\x00v\x00a\x00l\x00(\x00)\x00")
	c.WriteFile("p/bad\x1b.js", "let = = 1")
	c.WriteFile("p/data.csv", "eval(1)\n")
	c.Shell("mkfifo p/pipe.py; ln -s . p/loop")

	out := c.Ctl("scan", "p").Run().WantCode(1).WantStderr("scanned: 5", "JavaScript: 3").
		WantStdout("p/app/main.py:4: spawn: os.system\n", "p/tool:2: credential: ~/.netrc\n", "p/wide.js:1: eval: eval\n", `p/bad\x1b.js:1: unscanned: `)
	if strings.Count(out.Stdout, "\n") != 4 {
		t.Errorf("want four findings: %v", out)
	}
	c.Ctl("scan", "--allow-package", "pypi:PyYAML@6.0", "p").Run().WantStdout("main.py:2: import: numpy")
	c.WriteFile("requirements.txt", "PyYAML==6.0  # settings\r\n")
	c.Shell(`exits 1 $JCTL scan --allow-packages requirements.txt p | count import:`).WantLines("1")
	c.Ctl("scan", "--json", "p/tool").Run().Want(1, `{"file":"p/tool","line":2,"kind":"credential","what":"~/.netrc"}`+"\n")
	c.Ctl("scan", "p/util.py").Run().Want(0, "").WantQuiet()

	c.Ctl("scan", "p/data.csv").Run().WantCode(125).WantStderr("nothing was scanned")
	c.Ctl("scan", "absent.py").Run().WantCode(125).WantStderr("absent.py", "no such file")
	c.Ctl("scan", "--allow-package", "numpy", "p").Run().WantCode(125).WantStderr("numpy", "pypi")
	c.WriteFile("big.sh", strings.Repeat("#", 4<<20+1))
	c.WriteFile("closed.sh", "")
	c.Shell("chmod 0 closed.sh")
	c.Ctl("scan", "big.sh", "closed.sh").Run().WantCode(1).WantStdout("big.sh: unscanned: it is larger than 4 MiB", "closed.sh: unscanned: it cannot be read")
}

func TestScanBeforeRun(t *testing.T) {
	harness.Long(t)
	needPythonParser(t)
	harness.Need(t, "python3")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("good.py", "print(42)\n")
		c.WriteFile("d/bad.py", "print('ran')\neval('1')\n")
		c.WriteFile("d/job", "print('ran')\nexec('1')\n")
		c.WriteFile("d/fine.sh", "echo fine\n")
		c.WriteFile("d/outer.sh", "python3 /d/bad.py\n")
		c.WriteFile("needs.py", "import numpy\n")

		c.Jail("--scan", "--in", "good.py", "python3", "good.py").Run().Want(0, "42\n").WantQuiet()
		c.Jail("--scan", "--ro", "d:/d", "sh", "/d/fine.sh").Run().Want(0, "fine\n").WantQuiet()
		c.Jail("--scan", "--in", "d", "echo", "ran").Run().WantRefusal("d/bad.py:2: eval")
		c.Jail("--scan", "--in", "d/job", "python3", "-u", "job").Run().WantRefusal("job:2: eval")
		c.Jail("--scan", "--ro", "d", "env", "A=1", "python3", c.Path("d/bad.py")).Run().WantRefusal("bad.py:2")
		c.Jail("--scan", "--cow", "d:/d", "-C", "/d", "python3", "-m", "bad").Run().WantRefusal("bad.py:2")
		c.Jail("--scan", "--ro", "d:/d", "sh", "-c", "true; sh /d/outer.sh").Run().WantRefusal("bad.py:2")
		c.Jail("--scan", "python3", "-c", "import os; os.system('echo ran')").Run().WantRefusal("(command):1: spawn: os.system")
		c.Jail("--scan", "node", "-e", "eval('1')").Run().WantRefusal("(command):1: eval")
		c.Jail("--scan", "python3", "-c", "def (").Run().WantRefusal("unscanned")
		c.Jail("--scan", "--allow-package", "pypi:six", "--in", "needs.py", "true").Run().WantRefusal("--allow-package pypi:numpy")
		c.Jail("--scan", "--allow-package", "pypi:NumPy", "--in", "needs.py", "true").Run().Want(0, "").WantQuiet()

		c.Jail("--scan", "echo", "hi").Run().Want(0, "hi\n").WantStderr("nothing to scan")
		c.Jail("--scan", "--in", "good.py", "python3", "-").Input("print(1)").Run().Want(0, "1\n").WantStderr("standard input")
	})
}
