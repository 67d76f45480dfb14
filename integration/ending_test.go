package integration

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestNoZombieIsLeft(t *testing.T) {
	harness.Cases(t, []harness.Case{{Name: "to a parent that does not reap", Short: true, Needs: []string{"python3"}, Want: "0",
		Script: `python3 -c 'import ctypes, glob, os, subprocess
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
for flags in "true", "no-such-program", "-t 20ms sleep 9", "--ro /no/such/path true", "--without namespaces true", "--cow . --keep true":
    subprocess.run([os.environ["J"], *flags.split()])
print(sum(len(open(f).read().split()) for f in glob.glob("/proc/self/task/*/children")))'`}})
}

func TestNoStalledReaderOutlastsTheTimeLimit(t *testing.T) {
	// stalled gives jail a socket that nobody reads as the streams named, and prints how it ended.
	stalled := func(streams, flags string) string {
		return `python3 -c 'import os, socket, subprocess, sys
ours, theirs = socket.socketpair()
p = subprocess.Popen([os.environ["J"], "-t", "500ms", *sys.argv[2:]], **{name: theirs for name in sys.argv[1].split()})
try: print(p.wait(40))
finally: p.kill()' '` + streams + `' ` + flags
	}
	python := []string{"python3"}
	harness.Cases(t, []harness.Case{
		{Name: "a socket", Short: true, Needs: python, Script: stalled("stdout", "yes"), Want: "124"},
		{Name: "that jail's own messages go to", Needs: python, Script: stalled("stdout stderr", "--result r yes") + "; jq -r .status r", Want: "124\ntimeout"},
		{Name: "that the result goes to", Needs: python, Script: stalled("stdout", "--json head -c 900K /dev/zero"), Want: "124"},
		{Name: "a named pipe", Script: `mkfifo p; exec 3<>p; timeout -s KILL 40 $J -t 500ms yes >p 2>&1; echo $?`, Want: "124"},
		{Name: "a named pipe, in a session", Want: "124",
			Script: inSession(`mkfifo p; exec 3<>p; timeout -s KILL 40 $J --session $S -t 500ms yes >p 2>&1; echo $?`)},
		{Name: "but a slow reader gets everything", Needs: []string{"jq"}, Want: "900000",
			Script: `$J --json sh -c 'yes | head -c 900000' | { sleep 2.5; jq '.stdout | length'; }`},
	})
}

func TestAKilledClientLeavesNothingInItsSession(t *testing.T) {
	harness.Cases(t, []harness.Case{{Name: "whose pipe closes at once", Needs: []string{"python3"}, Want: "none",
		Script: inSession(`S=$S python3 -c 'import os, subprocess
for _ in range(30):
    p = subprocess.Popen([os.environ["J"], "--session", os.environ["S"], "sh", "-c", "sleep 50 & exec yes"], stdout=subprocess.PIPE)
    p.stdout.readline(); p.kill(); p.stdout.close(); p.wait()'
$J --session $S -t 20s sh -c 'while grep -qx sleep /proc/*/comm; do sleep .05; done 2>/dev/null; echo none'`)}})
}
