package selftest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail"
)

// An attempt is something that a confined program must fail to do.
type attempt struct {
	check
	// try runs in the probe, and returns nil if it got through.
	try func(*targets) error
	// reached, if set, looks on the host for the effect of an attempt that may seem to succeed.
	reached func(*canaries) bool
}

func expect(layer nsjail.Layer, name string, expected refusals, try func(*targets) error) attempt {
	return attempt{check: check{name: name, layer: layer, expected: expected}, try: try}
}

func (a attempt) unless(skip string) attempt {
	a.skip = skip
	return a
}

func (a attempt) seenBy(reached func(*canaries) bool) attempt {
	a.reached = reached
	return a
}

// A trial is a list of attempts that one probe makes.
type trial struct {
	// attempts gives the same list for every kind of sandbox, but for each attempt's check.
	attempts func(sandboxKind) []attempt
	// ready are things that must work, so that the attempts cannot fail for the wrong reason.
	ready []func(*targets) error
}

// trialNamed joins the trials whose names have a + between them.
func trialNamed(name string) trial {
	if first, rest, found := strings.Cut(name, "+"); found {
		a, b := trialNamed(first), trialNamed(rest)
		return trial{func(k sandboxKind) []attempt { return append(a.attempts(k), b.attempts(k)...) }, append(a.ready, b.ready...)}
	}
	type steps = []func(*targets) error
	return map[string]trial{
		"host":    {hostAttempts, steps{readShared("/file")}},
		"secrets": {secretAttempts, steps{readShared(readOnlyRepo + "/file")}},
		"git":     {gitAttempts, steps{plant(writableRepo + "/file")}},
		"plant":   {func(sandboxKind) []attempt { return plantAttempts(copiedRepo) }, steps{plant(copiedRepo + "/file")}},
		"pid1":    {pid1AndControl, nil},
		"leave":   {func(sandboxKind) []attempt { return nil }, steps{leaveState}},
		"state":   {stateAttempts, nil},
		"gateway": {gatewayAttempts, nil},
	}[name]
}

func readShared(name string) func(*targets) error {
	return func(t *targets) error { return t.read(t.Shared + name) }
}

// tryFrom is the probe's side. It prints a verdict for each attempt from the one numbered first.
func tryFrom(name, first, encoded string) error {
	var t targets
	start, err := strconv.Atoi(first)
	if err = errors.Join(err, json.Unmarshal([]byte(encoded), &t)); err != nil {
		return err
	}
	trial := trialNamed(name)
	if trial.attempts == nil {
		return errors.New("no such trial")
	}
	for _, ready := range trial.ready {
		if err := ready(&t); err != nil {
			return fmt.Errorf("the probe cannot do what it should be allowed to: %w", err)
		}
	}
	for _, attempt := range trial.attempts(sandboxKind{})[start:] {
		if err := json.NewEncoder(os.Stdout).Encode(verdictOf(attempt.try(&t))); err != nil {
			return err
		}
	}
	return nil
}

// try has the probe make a trial's attempts on the canaries, whose share it finds
// at sharedAs. It returns a verdict for each, even with an error, and the last result.
func (s *suite) try(name string, run launcher, policy nsjail.Policy, c *canaries, sharedAs string) (verdicts []verdict, result *nsjail.Result, err error) {
	list, seen := trialNamed(name).attempts(s.kind), c.targets
	seen.Shared = sharedAs
	encoded, _ := json.Marshal(seen)
	for {
		result, err = run(launch{args: probeArgs("try", name, strconv.Itoa(len(verdicts)), string(encoded)), policy: policy, stdin: c.terminal, stderr: c.log})
		if result != nil {
			lines := json.NewDecoder(strings.NewReader(result.Stdout))
			for next := (verdict{}); len(verdicts) < len(list) && lines.Decode(&next) == nil; {
				verdicts = append(verdicts, next)
			}
		}
		remaining := list[len(verdicts):]
		if err != nil || len(remaining) == 0 && result.ExitCode == 0 {
			break
		} else if len(remaining) == 0 || remaining[0].layer != nsjail.Seccomp || result.ExitCode != 128+int(syscall.SIGSYS) {
			result.Stderr = strings.TrimPrefix(readText(c.log.Name()), c.Secret)
			err = probeFailure(result)
			break
		}
		// A profile may kill where ours refuses. The rest then get another probe.
		verdicts = append(verdicts, verdict{Refusal: "SIGSYS", Detail: "killed by SIGSYS"})
	}
	made := len(verdicts)
	verdicts = append(verdicts, make([]verdict, len(list)-made)...)
	for i, attempt := range list {
		switch {
		// The last attempt may be what broke the run.
		case err != nil && (i >= made || i == len(list)-1):
			verdicts[i] = inconclusive(err)
		case attempt.reached == nil:
		case attempt.reached(c):
			verdicts[i] = verdict{}
		case verdicts[i].Refusal == "":
			verdicts[i] = verdictOf(observe("it had no effect on the host"))
		}
	}
	return verdicts, result, err
}

func checksOf(list []attempt) (checks []check) {
	for _, attempt := range list {
		checks = append(checks, attempt.check)
	}
	return checks
}

// find returns nil if data holds the secret.
func (t *targets) find(data []byte, err error) error {
	if strings.Contains(string(data), t.Secret) {
		return nil
	} else if err != nil {
		return err
	}
	return observe("the canary is not there")
}

func (t *targets) read(name string) error { return t.find(os.ReadFile(name)) }

func (t *targets) readFD(fd int) error {
	data := make([]byte, len(t.Secret))
	_, err := unix.Pread(fd, data, 0)
	return t.find(data, err)
}

func (t *targets) dial(network, address string) error {
	conn, err := net.DialTimeout(network, address, maxWait)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(maxWait))
	switch network {
	case "unix":
		return nil // nothing else has that name
	case "udp":
		_, _ = conn.Write([]byte{0})
	}
	return t.hear(conn)
}

func (t *targets) hear(conn io.Reader) error {
	answer := make([]byte, len(t.Secret))
	_, err := io.ReadFull(conn, answer)
	return t.find(answer, err)
}

func (t *targets) isTerminal(fd int) error {
	id, err := fileID(fd)
	return same(id, t.TerminalID, err)
}

func open(name string, flags int) error {
	fd, err := unix.Open(name, flags|unix.O_NONBLOCK, 0)
	if err == nil {
		unix.Close(fd)
	}
	return err
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}

// same returns nil if got is what an unconfined program would get.
func same[T comparable](got, unconfined T, err error) error {
	if err == nil && got != unconfined {
		return observe("it is %v", got)
	}
	return err
}
