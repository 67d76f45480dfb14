package selftest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/nsjail"
)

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
}

// A launcher runs the probe to its end.
type launcher func(launch) (*nsjail.Result, error)

// sharedAt is where the share shows. Beneath /tmp it would come under
// Landlock's rule for that scratch folder.
const sharedAt = "/selftest"

// fewThreads keeps the probe's runtime under the process limit that is tested.
const fewThreads = "GOMAXPROCS=2"

func (s *suite) confined(l launch) (*nsjail.Result, error) {
	self, _ := sandbox.Programs()
	l.policy.ReadOnly = append(slices.Clip(l.policy.ReadOnly), nsjail.Share{Source: self})
	l.policy.Env = append(slices.Clip(l.policy.Env), fewThreads)
	cmd := sandbox.Command(s.ctx, l.policy, l.args[0], l.args[1:]...)
	if cmd.Stdout, cmd.Stderr = l.stdout, l.stderr; l.stdin != nil {
		cmd.Stdin = l.stdin
	}
	return cmd.Run()
}

// unconfined is the control. It ignores the policy, and fills in only the streams and the ending.
func (s *suite) unconfined(l launch) (*nsjail.Result, error) {
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(s.ctx, l.args[0], l.args[1:]...)
	cmd.Env = append(os.Environ(), fewThreads)
	if cmd.Stdout, cmd.Stderr = cmp.Or[io.Writer](l.stdout, &stdout), cmp.Or[io.Writer](l.stderr, &stderr); l.stdin != nil {
		cmd.Stdin = l.stdin
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		return nil, fmt.Errorf("run the control: %w", err)
	}
	result := &nsjail.Result{Status: nsjail.StatusExited, ExitCode: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		result.Status, result.ExitCode = nsjail.StatusSignaled, 128+int(status.Signal())
	}
	return result, nil
}

// ending describes a probe that did not finish.
func ending(result *nsjail.Result) string {
	complaint, _, _ := strings.Cut(result.Stderr, "\n")
	return strings.TrimSuffix(fmt.Sprintf("the probe ended as %s, with status %d: %s", result.Status, result.ExitCode, complaint), ": ")
}

// tryAttempts makes the checks that need no sandbox of their own.
func (s *suite) tryAttempts() error {
	confined, err := s.tryAll(s.confined, !s.waives(nsjail.Namespaces))
	if err != nil {
		return err
	}
	control, err := s.tryAll(s.unconfined, false)
	if err != nil {
		return err
	}
	level, abi := cmp.Or(s.policy.Isolation, "native"), s.report.Layers.LandlockABI
	for i, attempt := range attempts() {
		switch {
		case attempt.level != "" && attempt.level != level:
		case abi > 0 && abi < attempt.landlockABI:
			s.skip(attempt.name, attempt.layer, fmt.Sprintf("not confined here: it needs Landlock ABI %d, and this kernel has %d", attempt.landlockABI, abi))
		case attempt.privileged && s.waives(nsjail.Namespaces) && os.Geteuid() != 0:
			s.skip(attempt.name, attempt.layer, "it takes a user namespace; no_new_privs stands in")
		default:
			s.judge(attempt.name, attempt.layer, control[i], confined[i])
		}
	}
	return nil
}

// tryAll returns a verdict for each attempt, made on fresh canaries.
func (s *suite) tryAll(run launcher, mounts bool) (verdicts []verdict, err error) {
	c, err := newCanaries()
	if err != nil {
		return nil, err
	}
	defer c.close()
	seen := c.targets
	if mounts {
		seen.Shared = sharedAt
	}
	encoded, _ := json.Marshal(seen)
	policy, list := s.policy, attempts()
	policy.ReadOnly = append(slices.Clip(policy.ReadOnly), nsjail.Share{Source: c.Shared, Target: seen.Shared})
	for len(verdicts) < len(list) {
		result, err := run(launch{args: probeArgs("try", strconv.Itoa(len(verdicts)), string(encoded)), policy: policy, stdin: c.terminal, stderr: c.log})
		if err != nil {
			return nil, err
		}
		if result.Schema != 0 {
			s.report.Layers = result.Layers
		}
		lines := json.NewDecoder(strings.NewReader(result.Stdout))
		for next := (verdict{}); lines.Decode(&next) == nil; {
			verdicts = append(verdicts, next)
		}
		if len(verdicts) == len(list) {
			break
		}
		// A profile may kill where ours refuses. The rest then get another probe.
		if result.ExitCode != 128+int(syscall.SIGSYS) || list[len(verdicts)].layer != nsjail.Seccomp {
			log, _ := os.ReadFile(c.log.Name())
			result.Stderr = strings.TrimPrefix(string(log), c.Secret)
			return nil, errors.New(ending(result) + "; the policy must let jailctl itself run")
		}
		verdicts = append(verdicts, verdict{Stopped: "killed by SIGSYS"})
	}
	for i, attempt := range list {
		if attempt.reached != nil {
			if verdicts[i] = (verdict{}); !attempt.reached(c) {
				verdicts[i].Stopped = "it had no effect on the host"
			}
		}
	}
	return verdicts, nil
}
