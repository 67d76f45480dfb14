package files

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestRefusals(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Shell(`mkdir -p d e/d deep/$(printf 'x/%.0s' {1..130}); touch f; mkfifo pipe; head -c 2M /dev/zero >big`)
		for want, flags := range map[string][]string{
			"no such file":       {"--in", "absent"},
			"pipe":               {"--in", "pipe"},
			"under /sandbox":     {"--in", "f:../f"},
			"already a copy":     {"--in", "d", "--in", "e/d"},
			"lies in the share":  {"--rw", "d:/sandbox", "--in", "f"},
			"raise --disk":       {"--in", "big", "--disk", "1M"},
			"128 folders":        {"--in", "deep"},
			"copy a file with":   {"--cow", "f"},
			"add --cow":          {"--keep"},
			"that you can write": {"--out", "f"},
			"already a share":    {"--out", "res", "--rw", "d:/out"},
		} {
			c.Jail(append(flags, "echo", "ran")...).Run().WantRefusal(want)
		}
		c.Jail("--plan", "--in", "f", "--out", "res", "--cow", "d", "--keep", "true").Run().WantStdout("private copy of", "come back to", "copy-on-write")
		if c.Exists("res") {
			t.Error("a plan or a refusal made the folder for outputs")
		}
	})
}

func TestOutputCountIsBounded(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	// Links count but are not written, which spares the host's disk.
	harness.Self(t).Jail("--out", "res", "perl", "-e", `symlink "x", "/out/$_" for 1..100000; open F, ">/out/z"`).Run().
		WantCode(0).WantStderr("/out/z was left behind", "past the first 100000", "99990 more")
}
