package selftest

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/nsjail"
)

// Probe is the program under test. It runs both unconfined and in the sandbox.
// One that waits prints a line first.
func Probe(args []string) error {
	switch {
	case len(args) == 4 && args[0] == "try":
		return tryFrom(args[1], args[2], args[3])
	case len(args) == 4 && args[0] == "flood":
		return flood(args[1], args[2], args[3])
	case len(args) == 2 && args[0] == "wasm":
		return runModule(args[1])
	case len(args) == 2 && args[0] == "supervise":
		return supervise(args[1])
	case len(args) == 1 && args[0] == "spin":
		go func() {
			_ = spin(150 * time.Millisecond) // what the quota allows in six periods or more
			fmt.Println()
		}()
		return awaitEOF()
	case len(args) == 1 && args[0] == "wait":
		return awaitEOF()
	case len(args) == 2 && args[0] == "linger":
		return linger()
	case len(args) == 3 && args[0] == "detach":
		if _, err := detach(args[1]); err != nil {
			return err
		}
		return choose(args[2] == "linger", linger, awaitEOF)()
	}
	return errors.New("no such probe")
}

func awaitEOF() error {
	fmt.Println(kernelIdentity())
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

func linger() error {
	fmt.Println()
	time.Sleep(2 * time.Minute) // a bound, in case nothing kills it
	return nil
}

// detach starts a lingering probe in a Unix session of its own, and returns once that runs.
func detach(mark string) (*os.Process, error) {
	args := probeArgs("linger", mark)
	child := exec.Command(args[0], args[1:]...)
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdout, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err == nil {
		_, err = stdout.Read(make([]byte, 1))
	}
	return child.Process, err
}

func probeArgs(args ...string) []string {
	self, _ := sandbox.Programs()
	return append([]string{self, "internal", nsjail.Version, "probe"}, args...)
}

// A launch is one run of the probe.
type launch struct {
	args   []string
	policy nsjail.Policy
	stdin  *os.File
	// A nil stream is captured.
	stdout, stderr io.Writer
	// prepared, if set, is called when a sandbox is built and has no program yet.
	prepared func()
	// started, if set, is given an unconfined probe.
	started func(*os.Process)
}

// A launcher runs the probe to its end.
type launcher func(launch) (*nsjail.Result, error)

// sharedAt is where the share shows. Beneath /tmp it would come under
// Landlock's rule for that scratch folder.
const sharedAt = "/selftest"

// fewThreads keeps the probe's runtime under the process limit that is tested.
const fewThreads = "GOMAXPROCS=2"

// withProbe returns a policy under which the probe can run.
func withProbe(policy nsjail.Policy) nsjail.Policy {
	self, _ := sandbox.Programs()
	policy.ReadOnly = append(slices.Clip(policy.ReadOnly), nsjail.Share{Source: self})
	policy.Env = append(slices.Clip(policy.Env), fewThreads)
	return policy
}

func (s *suite) confined(l launch) (*nsjail.Result, error) {
	return l.run(sandbox.Command(s.ctx, withProbe(l.policy), l.args[0], l.args[1:]...))
}

// unbooted is for a control that needs a sandbox, but no guest: it shows only that the attempt can
// go the other way. A native one does that, and spares a boot.
func (s *suite) unbooted(l launch) (*nsjail.Result, error) {
	if s.kind.guest() {
		l.policy.Isolation, l.policy.VMM = "", ""
	}
	return s.confined(l)
}

func (l launch) run(cmd *nsjail.Cmd) (*nsjail.Result, error) {
	cmd.Stdout, cmd.Stderr = l.stdout, l.stderr
	if l.stdin != nil {
		cmd.Stdin = l.stdin
	}
	if l.prepared != nil && cmd.Prepare() == nil { // Run reports the error
		l.prepared()
	}
	return cmd.Run()
}

// unconfined is the usual control. It ignores the policy, and fills in only the streams and the ending.
func (s *suite) unconfined(l launch) (*nsjail.Result, error) {
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(s.ctx, l.args[0], l.args[1:]...)
	cmd.Env = append(os.Environ(), fewThreads)
	cmd.Stdout, cmd.Stderr = cmp.Or[io.Writer](l.stdout, &stdout), cmp.Or[io.Writer](l.stderr, &stderr)
	if l.stdin != nil {
		cmd.Stdin = l.stdin
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("run the control: %w", err)
	} else if l.started != nil {
		l.started(cmd.Process)
	}
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return nil, fmt.Errorf("run the control: %w", err)
	}
	result := &nsjail.Result{Status: nsjail.StatusExited, ExitCode: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		result.Status, result.ExitCode = nsjail.StatusSignaled, 128+int(status.Signal())
	}
	return result, nil
}

// during calls look once the probe has printed a line, and then closes the
// probe's stdin. It is an error if the probe does not end with the status given.
func during(run launcher, l launch, status int, look func(line string, rest *bufio.Reader)) error {
	stdin, feed, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdin.Close()
	printed, stdout, err := os.Pipe()
	if err != nil {
		feed.Close()
		return err
	}
	defer printed.Close()

	looked := make(chan bool)
	go func() {
		lines := bufio.NewReader(printed)
		line, err := lines.ReadString('\n')
		if err == nil {
			look(strings.TrimSuffix(line, "\n"), lines)
		}
		feed.Close()
		looked <- err == nil
	}()
	l.stdin, l.stdout = stdin, stdout
	result, err := run(l)
	stdout.Close()
	if ready := <-looked; err == nil && (!ready || result.ExitCode != status) {
		err = probeFailure(result)
	}
	return err
}

func probeFailure(result *nsjail.Result) error {
	message, _, _ := strings.Cut(result.Stderr, "\n")
	return errors.New(strings.TrimSuffix(fmt.Sprintf("the probe ended as %s, with status %d: %s", result.Status, result.ExitCode, message), ": "))
}
