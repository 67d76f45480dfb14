package selftest

import (
	"bufio"
	"fmt"
	"time"

	"github.com/jail/jail/cgroup"
	"github.com/jail/jail/nsjail"
)

// lacksQuota says why the quota cannot be checked, or is empty. With --cpus 0
// not even the substitute applies, so the check is made, and fails.
func (s *suite) lacksQuota() string {
	return choose(s.policy.CPUs == nsjail.Unlimited, "", s.needsController("cpu"))
}

// quotas are tried in turn, since a busy host may give the program less than its quota.
// The lower ones do not come first, since the probe and any guest must start under them.
func (s *suite) quotas() []float64 {
	switch {
	case s.kind.microVM():
		return []float64{0.5, 0.1, 0.02}
	case s.kind.gVisor():
		return []float64{0.25, 0.05, 0.01}
	}
	return []float64{0.1, 0.02, 0.01}
}

// tryQuota goes by the kernel's count of throttled periods, since a busy host slows a program
// just as a quota does. The control is a sandbox with no quota. first, if set, is how the first quota went.
func (s *suite) tryQuota(first *verdict) {
	c := check{name: "the CPU quota holds the program back", layer: nsjail.Cgroup, expected: refusals{throttled}}
	if why := s.lacksQuota(); why != "" {
		s.skip(why, c)
		return
	}
	policy := s.layersOnly()
	policy.CPUs = nsjail.Unlimited
	control := spinUnder(s.unbooted, policy).required()
	var confined verdict
	for i, quota := range s.quotas() {
		policy.CPUs = s.policy.CPUs
		lowered := lower(&policy.CPUs, quota)
		if i == 0 && first != nil {
			confined = *first
		} else {
			confined = spinUnder(s.confined, policy)
		}
		if confined != (verdict{}) || !lowered || s.waives(nsjail.Cgroup) {
			break
		}
	}
	s.judge(c, control, confined)
}

func spinUnder(run launcher, policy nsjail.Policy) (v verdict) {
	err := during(run, launch{args: probeArgs("spin"), policy: policy}, 0, func(_ string, rest *bufio.Reader) {
		finished := make(chan struct{})
		go func() {
			_, _ = rest.ReadString('\n')
			close(finished)
		}()
		v = awaitThrottling(finished)
	})
	if err != nil {
		return inconclusive(err)
	}
	return v
}

func awaitThrottling(finished <-chan struct{}) verdict {
	pid, err := furthestDescendant()
	if err != nil {
		return inconclusive(err)
	}
	group := cgroupOf(readProc(pid, "cgroup"), "cpu")
	if group == cgroupOf(readText("/proc/self/cgroup"), "cpu") {
		return verdict{} // any quota there is the caller's
	}
	for {
		if periods, err := cgroup.Throttled(group); err != nil {
			return inconclusive(err)
		} else if periods > 0 {
			return verdict{Refusal: throttled, Detail: fmt.Sprint("nr_throttled is ", periods)}
		}
		select {
		case <-finished:
			return verdict{}
		case <-time.After(10 * time.Millisecond):
		}
	}
}
