package mcp

import (
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestWriteFileKeepsModesAndLinks(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("single", "a long original\n")
		client := connect(t, c, "--rw", "single:/sandbox/single", "--rw", c.WriteFile("alone", "a\n")+":/alone")
		client.sh(`umask 022; echo old | tee script private frozen >/dev/null; chmod 751 script; chmod 600 private; chmod 444 frozen
			mkdir d shut; echo a long original >shut/f; chmod 555 shut; ln -s ../private d/link; ln -s d/link chain
			ln -s absent dangling; ln -s loop loop`).succeeds()
		for _, name := range []string{"script", "chain", "dangling", "shut/f", "single", "/alone", "-new/-f", "/dev/null"} {
			client.write(name, "new\n").succeeds()
		}
		client.write("frozen", "new\n").fails("Permission denied")
		client.write("shut/g", "new\n").fails("shut/g", "Permission denied")
		client.write("d", "new\n").fails("Is a directory")
		client.write("loop", "new\n").fails("leads nowhere")
		client.sh(`stat -c '%n %a' script private; readlink chain d/link dangling; cat script private absent shut/f ./-new/-f frozen; find -name '.jail*'; echo end`).
			succeeds("script 751\nprivate 600\nd/link\n../private\nabsent\nnew\nnew\nnew\nnew\nnew\nold\nend")
		c.Shell(`cat single alone`).WantLines("new\nnew")
	})
}

func TestWriteFileLosesNothingOnAFullDisk(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("p/f", "old\n")
		client := connect(t, c, "--cow", "p:/p", "-C", "/p", "--disk", "1M")
		client.sh(`mkdir shut; echo old >shut/f; chmod 555 shut; ln -s f link`).succeeds()
		for _, name := range []string{"f", "link", "shut/f", "new"} {
			client.write(name, strings.Repeat("x", 2<<20)).fails("No space left")
		}
		client.sh(`cat f shut/f; ls -A; echo end`).succeeds("old\nold\nf\nlink\nshut\nend")
	})
}

// Under --keep the limit is polled, so the write is killed, unless it finishes first.
func TestWriteFileIsWholeAtAPolledLimit(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		client := keeping(t, c, "--disk", "1M")
		const size = 12 << 20
		client.write("old", strings.Repeat("x", size))
		if got := client.sh(`wc -c <old; ls -A`).succeeds().Stdout; got != "4\nold\n" && got != "12582912\nold\n" {
			t.Errorf("got %q", got)
		}
	})
}
