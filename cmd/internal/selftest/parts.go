package selftest

import (
	"slices"
	"strings"

	"github.com/jail/jail/nsjail"
)

// A part is a trial that brings its own shares or hosts, and so can have a sandbox in common with others.
type part struct {
	trial  string
	checks []check
	// skip, if set, is why it does not apply here.
	skip string
	// prepare makes its canaries, and grant gives them to the sandbox.
	prepare func(*canaries) error
	grant   func(*nsjail.Policy, *canaries)
	// judge makes the control once the run has ended, and records the checks.
	judge func(*canaries, ending)
}

// An ending is how a part's attempts went, and the run that made them.
type ending struct {
	verdicts []verdict
	result   *nsjail.Result
	err      error
}

// tryParts gives each part a sandbox of its own, unless each would have to boot a guest.
func (s *suite) tryParts() error {
	// PID 1 comes last, since an attempt on it that gets through ends the run.
	parts := slices.DeleteFunc([]part{s.secretsPart(), s.gitPart(), s.applyPart(), s.gatewayPart(), s.pid1Part()}, func(p part) bool {
		if p.skip != "" {
			s.skip(p.skip, p.checks...)
		}
		return p.skip != ""
	})
	for together := range slices.Chunk(parts, choose(s.kind.guest(), len(parts), 1)) {
		if err := s.tryTogether(together); err != nil {
			return err
		}
	}
	return nil
}

func (s *suite) tryTogether(parts []part) error {
	c, err := newCanaries()
	if err != nil {
		return err
	}
	defer c.close()
	policy, trials := s.layersOnly(), []string{}
	for _, p := range parts {
		if err := c.add(p.prepare); err != nil {
			return err
		}
		p.grant(&policy, c)
		trials = append(trials, p.trial)
	}
	verdicts, result, err := s.try(strings.Join(trials, "+"), s.confined, policy, c, sharedAt)
	for _, p := range parts {
		count := len(trialNamed(p.trial).attempts(s.kind))
		p.judge(c, ending{verdicts[:count], result, err})
		verdicts = verdicts[count:]
	}
	return nil
}
