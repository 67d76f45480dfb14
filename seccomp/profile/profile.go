// Package profile compiles seccomp profiles written in Docker's JSON format.
// It needs cgo and the build tag libseccomp; without them [Compile] says so.
//
// A profile means what it means to Docker for a program with no capabilities:
//
//   - Arguments are compared on all 64 bits. To refuse one value of an int
//     argument, whose upper half the kernel ignores, use SCMP_CMP_MASKED_EQ
//     with the mask 4294967295.
//   - An entry's args must all hold, unless two have the same index: then any
//     one of them is enough.
//   - Where the default action is an errno, calls from Linux 5.1 on that are
//     newer than any the profile names get ENOSYS, so that libc falls back.
//
// It differs from Docker in these ways:
//
//   - Where entries overlap the strictest action wins, and among equals the first.
//   - A call of another architecture kills the process, whatever archMap says.
//   - Unknown fields and names are errors, and flags have no effect.
//   - The listener is the sandbox's, so SCMP_ACT_NOTIFY is an error and the
//     program cannot make a listener of its own.
//
// It is not an API, and may change in any release. Use package nsjail.
package profile

import (
	"cmp"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
	"github.com/jail/jail/seccomp/internal/compile"
	"github.com/jail/jail/seccomp/internal/policy"
)

const (
	maxBytes = 1 << 20
	maxTests = 4096 // args times names, over all entries
	maxErrno = 4094 // the highest that libseccomp takes
)

// Compile returns a profile's program for this architecture and this kernel's
// version, in the form of seccomp.Builtin. Load it with a listener: calls that
// the profile fails with the errno that seccomp.Answer gives are sent there,
// to be reported.
//
// A profile may take up 1 MiB, in UTF-8 or UTF-16, and make 4096 comparisons
// of arguments. It must allow execve and exit_group unconditionally. An error
// names the entry at fault, as in "syscalls[2]: names[0]".
func Compile(dockerJSON []byte) (program []byte, err error) {
	var system unix.Utsname
	_ = unix.Uname(&system) // a failure leaves no version to scan
	h := host{arch: abi.Native}
	if _, err := fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &h.kernel[0], &h.kernel[1]); err != nil {
		return nil, fmt.Errorf("read the kernel's version: %w", err)
	}
	p, err := translate(dockerJSON, h)
	if err != nil {
		return nil, err
	}
	return compile.Program(p, h.arch)
}

// translate turns a file into rules of which the first match wins.
func translate(file []byte, h host) (policy.Profile, error) {
	d, err := parse(file, h)
	if err != nil {
		return policy.Profile{}, err
	}
	if err := cmp.Or(d.mustAllow("execve", "start"), d.mustAllow("exit_group", "end")); err != nil {
		return policy.Profile{}, err
	}
	p := policy.Profile{Unlisted: d.defaultAction, Unknown: d.defaultAction}
	// A tracer can let a traced call by.
	mayRun := func(a policy.Action) bool { return permits(a) || kind(a) == unix.SECCOMP_RET_TRACE }
	maySeccomp := mayRun(d.defaultAction)
	for _, r := range d.rules {
		p.Rules = append(p.Rules, r.Rule)
		maySeccomp = maySeccomp || mayRun(r.Action) && slices.Contains(r.Calls, "seccomp")
	}
	if maySeccomp {
		p.Rules = append(p.Rules, policy.NoSecondListener())
	}
	// The kernel ranks actions as signed numbers, the strictest lowest.
	slices.SortStableFunc(p.Rules, func(a, b policy.Rule) int {
		return cmp.Compare(int32(kind(a.Action)), int32(kind(b.Action)))
	})
	if kind(d.defaultAction) == unix.SECCOMP_RET_ERRNO {
		p.Unknown = policy.Fail(unix.ENOSYS)
		p.Rules = append(p.Rules, policy.Rule{Action: p.Unknown, Calls: d.newerCalls()})
	}
	p.Rules = reported(append(p.Rules, policy.Rule{Action: p.Unlisted, Calls: d.valid}))
	return p, nil
}

func kind(action policy.Action) policy.Action { return action & unix.SECCOMP_RET_ACTION_FULL }

func permits(action policy.Action) bool {
	return action == policy.Allow || action == unix.SECCOMP_RET_LOG
}

func (d *document) mustAllow(call, verb string) error {
	allowed := permits(d.defaultAction)
	for _, r := range d.rules {
		if !slices.Contains(r.Calls, call) {
			continue
		}
		if !permits(r.Action) {
			return fmt.Errorf("syscalls[%d]: refuses %s, which a program needs to %s: remove it from this entry", r.entry, call, verb)
		}
		allowed = allowed || len(r.When) == 0
	}
	if !allowed {
		return fmt.Errorf("%s is not always allowed, and a program needs it to %s: add it to an SCMP_ACT_ALLOW entry with no args", call, verb)
	}
	return nil
}

// newerCalls returns the recent calls that came after all that d names.
func (d *document) newerCalls() (names []string) {
	for number := abi.Calls - 1; number >= abi.FirstShared; number-- {
		name := d.host.arch.Name(number)
		if slices.ContainsFunc(d.rules, func(r rule) bool { return slices.Contains(r.Calls, name) }) {
			break
		}
		names = append(names, name)
	}
	return names
}

// reported sends to the listener each refusal that it answers with the same errno.
func reported(rules []policy.Rule) (split []policy.Rule) {
	for _, plain := range rules {
		calls, notifying := plain.Calls, policy.Rule{Action: policy.Report, When: plain.When}
		plain.Calls = nil
		for _, call := range calls {
			if plain.Action == policy.Fail(abi.ReportedErrno(call)) {
				notifying.Calls = append(notifying.Calls, call)
			} else {
				plain.Calls = append(plain.Calls, call)
			}
		}
		split = append(split, notifying, plain)
	}
	return split
}
