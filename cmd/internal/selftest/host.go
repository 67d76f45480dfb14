package selftest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail"
)

// tryAttempts makes the checks that need no sandbox of their own.
func (s *suite) tryAttempts() error {
	confined, result, err := s.tryOnHost(s.confined, s.policy, !s.kind.bare)
	if err != nil {
		return err
	}
	s.report.Layers, s.kind.landlockABI = result.Layers, result.Layers.LandlockABI
	control, _, err := s.tryOnHost(s.unconfined, s.policy, false)
	if err != nil {
		return err
	}
	// A sandbox without the filter tells the filter's answers from the kernel's and the other layers'.
	unfiltered := confined
	if !s.waives(nsjail.Seccomp) {
		policy := s.layersOnly() // since --rw brings a filter that cannot be waived
		policy.Seccomp, policy.Without = "", append(slices.Clip(policy.Without), nsjail.Seccomp)
		policy.Require = slices.DeleteFunc(slices.Clone(policy.Require), func(layer nsjail.Layer) bool { return layer == nsjail.Seccomp })
		if unfiltered, _, err = s.tryOnHost(s.confined, policy, !s.kind.bare); err != nil {
			return err
		}
	}
	for i, attempt := range hostAttempts(s.kind) {
		switch {
		case attempt.layer == nsjail.Seccomp:
			s.judgeSyscall(attempt.check, unfiltered[i], confined[i])
		case isFilters(confined[i].Refusal) && !slices.Contains(attempt.expected, confined[i].Refusal) && slices.Contains(attempt.expected, unfiltered[i].Refusal):
			behind := unfiltered[i]
			behind.Detail = fmt.Sprintf("the filter answers first, with %s; without it: %s", confined[i].Refusal, behind.Detail)
			s.judge(attempt.check, control[i], behind)
		default:
			s.judge(attempt.check, control[i], confined[i])
		}
	}
	return nil
}

// isFilters reports whether a refusal is one that the built-in filters give.
func isFilters(r refusal) bool {
	errno, _, _ := strings.Cut(string(r), " ")
	return slices.Contains([]string{"EPERM", "EACCES", "ENOSYS", "EAFNOSUPPORT"}, errno)
}

// tryOnHost returns a verdict for each of the hostAttempts, made on fresh canaries.
func (s *suite) tryOnHost(run launcher, policy nsjail.Policy, mounts bool) ([]verdict, *nsjail.Result, error) {
	c, err := newHostCanaries()
	if err != nil {
		return nil, nil, err
	}
	defer c.close()
	target := choose(mounts, sharedAt, c.Shared)
	policy.ReadOnly = append(slices.Clip(policy.ReadOnly), nsjail.Share{Source: c.Shared, Target: target})
	verdicts, result, err := s.try("host", run, policy, c, target)
	if err != nil && result != nil && result.Status != nsjail.StatusError && s.ctx.Err() == nil {
		err = fmt.Errorf("%w; the policy must let jailctl itself run", err)
	}
	return verdicts, result, err
}
