package selftest

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/nsjail"
)

func (s *suite) trySession() error {
	const whose = "a session's PID 1"
	lasting, reaching, dropped := checksOf(stateAttempts(s.kind)), checksOf(pid1Attempts(s.kind)), privileges(whose)
	for i := range reaching {
		reaching[i].name = strings.Replace(reaching[i].name, "PID 1", whose, 1)
	}
	all := slices.Concat(lasting, reaching)
	for _, p := range dropped {
		all = append(all, p.check)
	}
	return s.withSession(all, func(_ *nsjail.Session, inSession launcher, c *canaries) {
		// The control is the same two commands, each in a sandbox of its own.
		control, granted := s.leaveAndFind(s.confined, c), s.leaveAndFind(inSession, c)
		for i, made := range lasting {
			s.judgeGranted(made, control[i], granted[i])
		}
		s.judgePrivileges(dropped, pid1Threads())
		s.judgePID1(inSession, reaching, c)
	})
}

// stopSession takes for its control a look just before the stop.
func (s *suite) stopSession() error {
	made := check{name: "stopping a session ends every process", layer: sessions, expected: refusals{observed}}
	return s.withSession([]check{made}, func(session *nsjail.Session, inSession launcher, c *canaries) {
		_, _, err := s.try("leave", inSession, s.policy, c, "")
		processes := descendants(os.Getpid())
		all, detached := track(processes...), track(findLingerer(processes, stateMark(&c.targets)))
		defer all.kill()
		defer detached.kill()
		before := detached.survival().required()
		if err == nil {
			_, err = session.Close()
		}
		if err != nil {
			s.judge(made, before, inconclusive(err))
		} else {
			s.judge(made, before, all.survival())
		}
	})
}

// withSession has use make some checks, or records why it cannot. The session
// is the library's kind, which has no socket and so is not among the user's.
func (s *suite) withSession(checks []check, use func(*nsjail.Session, launcher, *canaries)) error {
	return s.withCanaries(checks, s.kind.needsNative(), func(c *canaries) {
		policy := s.policy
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
		use(session, func(l launch) (*nsjail.Result, error) { return l.run(session.Command(ctx, l.args[0], l.args[1:]...)) }, c)
		cancel()
		_, _ = session.Wait()
	})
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
