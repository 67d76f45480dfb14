package selftest

import (
	"bufio"
	"fmt"
	"time"

	"github.com/jail/jail/cgroup"
	"github.com/jail/jail/nsjail"
)

const throttled refusal = "throttling"

// tryQuota goes by the kernel's count of throttled periods, since a busy host
// slows a program just as a quota does. The control is the sandbox with no quota.
func (s *suite) tryQuota() error {
	c := check{name: "the CPU quota holds the program back", layer: nsjail.Cgroup, expected: refusals{throttled}}
	// With --cpus 0 not even the substitute applies, so the check is made, and fails.
	if why := s.needsController("cpu"); why != "" && s.policy.CPUs != nsjail.Unlimited {
		s.skip(why, c)
		return nil
	}
	policy := s.layersOnly()
	policy.CPUs = nsjail.Unlimited
	control := s.spinUnder(policy).required()
	// A busy host may give the program less than its quota, so lower ones follow.
	// They are not tried first, since the probe and gVisor must start under them.
	var confined verdict
	for _, quota := range choose(s.kind.gVisor(), []float64{0.25, 0.05, 0.01}, []float64{0.1, 0.02, 0.01}) {
		policy.CPUs = s.policy.CPUs
		lowered := lower(&policy.CPUs, quota)
		confined = s.spinUnder(policy)
		if confined != (verdict{}) || !lowered || s.waives(nsjail.Cgroup) {
			break
		}
	}
	s.judge(c, control, confined)
	return nil
}

func (s *suite) spinUnder(policy nsjail.Policy) (v verdict) {
	err := during(s.confined, launch{args: probeArgs("spin"), policy: policy}, 0, func(_ string, rest *bufio.Reader) {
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

// spinAndTell uses what the quota allows in six periods or more, and then prints a line.
func spinAndTell() {
	_ = spin(150 * time.Millisecond)
	fmt.Println()
}
