package compile

import (
	"math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
	"github.com/jail/jail/seccomp/internal/filtertest"
	"github.com/jail/jail/seccomp/internal/policy"
)

func randomProfile(random *rand.Rand, rules int) policy.Profile {
	action := func() policy.Action {
		return []policy.Action{
			policy.Allow, policy.Allow, policy.Report, policy.Kill, policy.Fail(unix.Errno(random.IntN(4095))),
			unix.SECCOMP_RET_KILL_THREAD, unix.SECCOMP_RET_TRAP, unix.SECCOMP_RET_LOG, unix.SECCOMP_RET_TRACE | 7,
		}[random.IntN(9)]
	}
	value := func() uint64 {
		return []uint64{0, 1<<32 - 1, 1 << 32, 1<<64 - 1, random.Uint64N(8), 1 << random.UintN(64), random.Uint64()}[random.IntN(7)]
	}
	p := policy.Profile{Unlisted: action(), Unknown: action()}
	for range rules {
		rule := policy.Rule{Action: action()}
		for range 1 + random.IntN(2) {
			// Low numbers are likelier, so that rules overlap.
			if name := abi.AMD64.Name(random.Uint32N(1 + random.Uint32N(abi.Calls))); name != "" {
				rule.Calls = append(rule.Calls, name)
			}
		}
		for range random.IntN(4) {
			rule.When = append(rule.When, policy.Test{Arg: random.UintN(6), Op: policy.Op(random.IntN(8)), Mask: value(), Value: value()})
		}
		p.Rules = append(p.Rules, rule)
	}
	return p
}

func TestRandomProfilesCompileFaithfully(t *testing.T) {
	filtertest.Need(t, Available())
	random, longest := rand.New(rand.NewPCG(3, 4)), 0
	for i := range 40 {
		p, arch := randomProfile(random, 5*i), []abi.Arch{abi.AMD64, abi.ARM64}[i%2]
		raw, err := Program(p, arch)
		filtertest.Must(t, err)
		filtertest.Compare(t, raw, p, arch, 100)
		longest = max(longest, len(raw)/unix.SizeofSockFilter)
	}
	if longest < 1000 {
		t.Errorf("%d instructions are too few to need long jumps", longest)
	}
}

func TestAProgramPastTheKernelsLimitIsRefused(t *testing.T) {
	filtertest.Need(t, Available())
	p := policy.Profile{Unlisted: policy.Kill}
	for i := range uint64(1500) {
		p.Rules = append(p.Rules, policy.Rule{Action: policy.Allow, Calls: []string{"read"}, When: []policy.Test{{Value: i<<32 | i}}})
	}
	if _, err := Program(p, abi.AMD64); err == nil || !strings.Contains(err.Error(), "4096") {
		t.Errorf("got %v", err)
	}
}
