package selftest

import (
	"bufio"
	"context"
	"encoding/json"
	"os"
	"syscall"

	"github.com/jail/jail/nsjail"
)

// killSupervisor checks that a supervisor's death ends its sandbox. The control's supervisor is a plain parent.
func (s *suite) killSupervisor() error {
	policy := s.layersOnly()
	s.judge(check{name: "a supervisor killed with SIGKILL leaves no process", layer: base, expected: refusals{observed}},
		s.outliveSupervisor(nil).required(), s.outliveSupervisor(&policy))
	return nil
}

func (s *suite) outliveSupervisor(policy *nsjail.Policy) verdict {
	encoded, _ := json.Marshal(policy)
	started := make(chan *os.Process, 1)
	var children processSet
	defer func() { children.kill() }()
	l := launch{args: probeArgs("supervise", string(encoded)), started: func(supervisor *os.Process) { started <- supervisor }}
	err := during(s.unconfined, l, 128+int(syscall.SIGKILL), func(string, *bufio.Reader) {
		supervisor := <-started
		children = track(descendants(supervisor.Pid)...)
		_ = supervisor.Kill()
	})
	if err != nil {
		return inconclusive(err)
	}
	if policy != nil {
		eventually(maxWait, children.gone)
	}
	return children.survival()
}

// supervise is the probe that gets killed. Its program reads no input, whose end would otherwise end the run.
func supervise(encoded string) error {
	var policy *nsjail.Policy
	if err := json.Unmarshal([]byte(encoded), &policy); err != nil {
		return err
	}
	s := &suite{ctx: context.Background()}
	run, l := s.unconfined, launch{args: probeArgs("detach", "supervised", "linger"), stdout: os.Stdout}
	if policy != nil {
		run, l.policy = s.confined, *policy
	}
	result, err := run(l)
	if err != nil {
		return err
	}
	return probeFailure(result)
}
