package integration

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// PID 1 has several threads, and the kernel keeps namespaces and privileges for each.
func TestEveryThreadOfPID1IsConfined(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "none shows the host's network", Short: true, Needs: []string{"perl"}, Want: "seen outside\nsame",
			Script: `perl -MIO::Socket::INET -e '$l = IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 1); system @ARGV' bash -c '
				[ $(wc -l </proc/net/tcp) -gt 1 ] && echo seen outside
				$J sh -c "for f in /proc/1/task/*/net/tcp; do cmp \$f /proc/net/tcp || exit; done; [ \$(wc -l <\$f) = 1 ] && echo same"'`},
		{Name: "all give up their privileges", Short: true, Want: "CapPrm: 0000000000000000\nUid: 1000 1000 1000 1000",
			Script: `$J -t 50s sh -c 'while grep -q "^CapPrm:.*[1-9a-f]" /proc/1/task/*/status; do sleep .01; done
				grep -hE "^(Uid|CapPrm):" /proc/1/task/*/status' | tr '\t' ' ' | sort -u`},
	})
}
