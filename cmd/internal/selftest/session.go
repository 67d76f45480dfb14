package selftest

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/nsjail"
)

// trySession uses the library's kind of session, which has no socket and so is not among the user's.
func (s *suite) trySession() error {
	const whose = "a session's PID 1"
	lasting, reaching, dropped := checksOf(stateAttempts(s.kind)), checksOf(pid1Attempts(s.kind)), privileges(whose)
	for i := range reaching {
		reaching[i].name = strings.Replace(reaching[i].name, "PID 1", whose, 1)
	}
	stopping := check{name: "stopping a session ends every process", layer: sessions, expected: refusals{observed}}
	all := slices.Concat(lasting, reaching, []check{stopping})
	for _, p := range dropped {
		all = append(all, p.check)
	}
	if why := s.kind.needsLinuxSandbox(); why != "" {
		s.skip(why, all...)
		return nil
	}
	c, err := newCanaries()
	if err != nil {
		return err
	}
	defer c.close()
	broken := false
	s.withSession(s.policy, all, func(session *nsjail.Session, inSession launcher) {
		// The control is the same two commands, each in a sandbox of its own.
		control, granted := s.leaveAndFind(s.unbooted, c), s.leaveAndFind(inSession, c)
		for i, made := range lasting {
			s.judgeGranted(made, control[i], granted[i])
		}
		s.judgePrivileges(dropped, pid1Threads())
		verdicts, _, err := s.try("pid1", inSession, nsjail.Policy{}, c, "")
		s.judgePID1(reaching, verdicts)
		if broken = err != nil; !broken {
			s.judgeStop(stopping, session, c)
		}
	})
	if broken { // an attempt on PID 1 may have ended that session
		s.withSession(s.policy, []check{stopping}, func(session *nsjail.Session, inSession launcher) {
			_, _, _ = s.try("leave", inSession, nsjail.Policy{}, c, "") // the control fails without its process
			s.judgeStop(stopping, session, c)
		})
	}
	return nil
}

// judgeStop takes for its control a look, just before the stop, at the process that [leaveState] left.
func (s *suite) judgeStop(made check, session *nsjail.Session, c *canaries) {
	all, detached := track(descendants(os.Getpid())...), track(hostProcess(stateMark(&c.targets), s.kind.guest()))
	defer all.kill()
	defer detached.kill()
	before := detached.survival().required()
	if _, err := session.Close(); err != nil {
		s.judge(made, before, inconclusive(err))
	} else {
		s.judge(made, before, all.survival())
	}
}

// withSession has use make some checks, or records why it cannot. Commands take only their limits from their policies.
func (s *suite) withSession(policy nsjail.Policy, checks []check, use func(*nsjail.Session, launcher)) {
	policy.Trace = false // a session refuses it
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	session, err := nsjail.StartSession(ctx, sandbox.Command(ctx, withProbe(policy), ""))
	if err != nil {
		for _, made := range checks {
			s.judge(made, verdict{}, inconclusive(err))
		}
		return
	}
	use(session, func(l launch) (*nsjail.Result, error) {
		cmd := session.Command(ctx, l.args[0], l.args[1:]...)
		cmd.Policy.Timeout, cmd.Policy.CPUTime, cmd.Policy.MaxOutput = l.policy.Timeout, l.policy.CPUTime, l.policy.MaxOutput
		return l.run(cmd)
	})
	cancel()
	_, _ = session.Wait()
}

// leaveAndFind leaves out the user's flags, since the session holds any port that they publish.
func (s *suite) leaveAndFind(run launcher, c *canaries) []verdict {
	if _, _, err := s.try("leave", run, s.layersOnly(), c, ""); err != nil {
		return slices.Repeat([]verdict{inconclusive(err)}, len(stateAttempts(s.kind)))
	}
	verdicts, _, _ := s.try("state", run, s.layersOnly(), c, "")
	return verdicts
}

func stateMark(t *targets) string { return "state-" + t.Secret }

// stateFile is in scratch space that no share can cover, as one may /tmp.
func stateFile(t *targets) string { return "/dev/shm/" + stateMark(t) }

func leaveState(t *targets) error {
	if err := os.WriteFile(stateFile(t), []byte(t.Secret), 0o600); err != nil {
		return err
	}
	_, err := detach(stateMark(t))
	return err
}

// stateAttempts look for what leaveState left. In a session they must get through.
func stateAttempts(sandboxKind) []attempt {
	return []attempt{
		expect(sessions, "a file lasts to a session's next command", refusals{"ENOENT"}, func(t *targets) error { return t.read(stateFile(t)) }),
		expect(sessions, "a process lasts to a session's next command", refusals{observed}, func(t *targets) error {
			if findLingerer(idsIn("/proc"), stateMark(t)) == 0 {
				return observe("it is gone")
			}
			return nil
		}),
	}
}
