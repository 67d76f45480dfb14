package terminal

import (
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/integration/internal/harness"
)

// Commands print sums, such as $((6*7)), so that their echo is never taken for their output.

func eachShell(t *testing.T, body func(t *testing.T, s *shell)) {
	t.Helper()
	harness.Each(t, func(t *testing.T, c *harness.Caller) { body(t, startShell(t, c)) })
}

func TestBashHasJobControl(t *testing.T) {
	eachShell(t, func(t *testing.T, s *shell) {
		s.send("$J --env PS1=in'side> ' bash --norc\n")
		if before := s.expect("inside> "); strings.Contains(before, "job control") {
			t.Errorf("bash complained: %s", before)
		}
		s.send("tty; sh -c 'echo $((6*7)); exec sleep 60'\n")
		s.expect("/dev/pts/0")
		s.expect("42")
		s.send("\x1a")
		s.expect("Stopped")
		s.send("disown; exit 3\n")
		s.wantStatus(3)
	})
}

func TestPythonTakesCtrlCAndCtrlD(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "python3")
	eachShell(t, func(_ *testing.T, s *shell) {
		s.send("$J python3 -q\n")
		s.expect(">>> ")
		s.send("import time; print(6*7, flush=True); [time.sleep(.1) for _ in range(600)]\n")
		s.expect("42")
		s.send("\x03")
		s.expect("KeyboardInterrupt")
		s.expect(">>> ")
		s.send("6*8\n")
		s.expect("48")
		s.expect(">>> ")
		s.send("\x04")
		s.wantStatus(0)
	})
}

func TestCtrlZAndFg(t *testing.T) {
	for name, tail := range map[string]string{"alone": "", "in a pipeline": " | cat"} {
		t.Run(name, func(t *testing.T) {
			eachShell(t, func(t *testing.T, s *shell) {
				before := s.modes()
				s.send("$J sh -c 'echo $((6*7)); read x; echo got$x'" + tail + "\n")
				s.expect("42")
				s.send("\x1a")
				s.expect("Stopped")
				s.expect(prompt)
				if s.modes() != before {
					t.Error("the terminal is still raw while jail is stopped")
				}
				s.send("fg\n")
				s.expect("echo got")
				s.send("word\n")
				s.expect("gotword")
				s.wantStatus(0)
			})
		})
	}
}

func TestCtrlCEndsTheProgram(t *testing.T) {
	for name, redirect := range map[string]string{"alone": "", "with no input": " </dev/null"} {
		t.Run(name, func(t *testing.T) {
			eachShell(t, func(_ *testing.T, s *shell) {
				s.send("$J sh -c 'echo $((6*7)); exec sleep 60'" + redirect + "\n")
				s.expect("42")
				s.send("\x03")
				s.wantStatus(130)
			})
		})
	}
}

func TestResizeReachesTheProgram(t *testing.T) {
	eachShell(t, func(_ *testing.T, s *shell) {
		s.send(`$J sh -c 'trap "stty size; exit" WINCH; stty size; sleep 60 & wait'` + "\n")
		s.expect("24 200")
		s.resize(40, 120)
		s.expect("40 120")
		s.expect(prompt)
	})
}

func TestModesComeBackAfterEveryEnding(t *testing.T) {
	eachShell(t, func(t *testing.T, s *shell) {
		before := s.modes()
		for command, status := range map[string]int{
			"$J sh -c 'stty raw -echo; exit 4'":          4,
			"$J sh -c 'stty raw -echo; kill -9 $$'":      137,
			"$J -t 300ms sh -c 'stty -echo; sleep 60'":   124,
			"$J --max-output 1K yes":                     137,
			"$J no-such-program":                         127,
			"$J sh -c 'kill -STOP $$; kill -TSTP $$; :'": 0,
		} {
			s.send(command + "\n")
			s.wantStatus(status)
			if s.modes() != before {
				t.Errorf("%s left the terminal changed", command)
			}
		}
		s.send("$J sh -c 'echo $((6*7)); sleep 60'\n")
		s.expect("42")
		if s.modes().Lflag&unix.ICANON != 0 {
			t.Error("the terminal was never made raw")
		}
		s.c.Check(syscall.Kill(s.c.Process(harness.Binary(t, "jail")).Pid, syscall.SIGKILL))
		s.awaitModes(before)
	})
}

func TestTheProgramCannotTypeIntoTheCallersTerminal(t *testing.T) {
	harness.Need(t, "perl")
	eachShell(t, func(t *testing.T, s *shell) {
		// With seccomp waived the call may succeed, but only on the program's own terminal.
		s.c.WriteFile("type.pl", `for my $c (split //, "echo typed\$((6*7))\n") { ioctl($_, 0x5412, $c) for \*STDOUT, \*STDERR }`)
		for _, flags := range []string{"", "--without seccomp", "--without namespaces,seccomp"} {
			s.send("$J " + flags + " perl <type.pl\n")
			s.expect(prompt)
			s.send("echo end$((1+1))\n")
			if strings.Contains(s.expect("end2"), "typed42") {
				t.Errorf("with %q the caller's shell ran what the program typed", flags)
			}
			s.expect(prompt)
		}
	})
}

func TestABackgroundJobLeavesTheKeysAlone(t *testing.T) {
	eachShell(t, func(_ *testing.T, s *shell) {
		s.send("$J sh -c 'echo $((6*7)); read x; echo got$x' &\n")
		s.expect("42")
		s.send("echo mine$((1+1))\n")
		s.expect("mine2")
		s.send("fg\n")
		s.expect("echo got")
		s.send("word\n")
		s.expect("gotword")
	})
}

func TestAPipelineKeepsItsBytesAndEndsOnCtrlD(t *testing.T) {
	eachShell(t, func(_ *testing.T, s *shell) {
		s.send("$J sh -c 'echo $((6*7)) >&2; cat' | od -An -c\n")
		s.expect("42")
		s.send("ab\n\x04")
		s.expect(`a   b  \n`)
		s.wantStatus(0)
	})
}

func TestCtrlCEndsTheCallersScript(t *testing.T) {
	for name, redirect := range map[string]string{"alone": "", "with no input": " </dev/null"} {
		t.Run(name, func(t *testing.T) {
			eachShell(t, func(t *testing.T, s *shell) {
				s.c.WriteFile("script", "$J sh -c 'echo $((6*7)); exec sleep 60'"+redirect+"\necho went on\n")
				s.send("bash script\n")
				s.expect("42")
				s.send("\x03")
				if strings.Contains(s.expect(prompt), "went on") {
					t.Error("the script went on after Ctrl-C")
				}
			})
		})
	}
}

func TestOverlappingRunsLeaveTheModesAsTheyWere(t *testing.T) {
	eachShell(t, func(t *testing.T, s *shell) {
		before := s.modes()
		// The first starts first and ends first.
		s.c.WriteFile("script", `$J sleep 60 <&0 & first=$!
			until stty -a | grep -q -- -icanon; do sleep .01; done
			$J sh -c 'echo $((6*7)); exec sleep 60' <&0 & second=$!
			until [ -e go ]; do sleep .01; done; kill $first; wait $first; kill $second; wait`)
		s.send("bash script\n")
		s.expect("42")
		s.c.WriteFile("go", "")
		s.expect(prompt)
		if s.modes() != before {
			t.Error("the terminal was left changed")
		}
	})
}
