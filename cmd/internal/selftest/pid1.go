package selftest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail"
)

// pid1Threads returns the status of each thread of the sandbox's PID 1, as the host sees it.
func pid1Threads() (statuses []string) {
	for _, pid := range descendants(os.Getpid()) {
		if strings.HasPrefix(readProc(pid, "cmdline"), "jail-init\x00") {
			threads, _ := threadsOf(pid)
			for _, thread := range threads {
				if status := readProc(pid, fmt.Sprintf("task/%d/status", thread)); status != "" {
					statuses = append(statuses, status)
				}
			}
			break
		}
	}
	return statuses
}

// A privilege is something that PID 1 has while it builds the sandbox, and must then give up.
type privilege struct {
	check
	// field is its line of /proc/PID/status, and kept judges the value there.
	field string
	kept  func(value string) bool
}

func privileges(whose string) []privilege {
	// A container may have put the caller under filters already.
	inherited := statusField(readText("/proc/self/status"), "Seccomp_filters")
	sees := refusals{observed}
	return []privilege{
		{check{name: whose + " has no capabilities", layer: base, expected: sees}, "CapPrm", func(value string) bool { return strings.Trim(value, "0") != "" }},
		{check{name: whose + " has no_new_privs", layer: base, expected: sees}, "NoNewPrivs", func(value string) bool { return value != "1" }},
		{check{name: whose + " is under a filter", layer: nsjail.Seccomp, expected: sees}, "Seccomp_filters", func(value string) bool { return value == inherited }},
	}
}

// verdict gets through if any thread has the privilege.
func (p privilege) verdict(statuses []string) verdict {
	var value string
	for _, status := range statuses {
		value = statusField(status, p.field)
		if value == "" {
			break
		} else if p.kept(value) {
			return verdict{}
		}
	}
	if value == "" {
		return verdict{Inconclusive: "/proc does not show PID 1's " + p.field}
	}
	return verdictOf(observe("%s is %s on all %d threads", p.field, value, len(statuses)))
}

func (s *suite) judgePrivileges(list []privilege, statuses []string) {
	for _, p := range list {
		s.judge(p.check, p.verdict(s.pid1Building), p.verdict(statuses))
	}
}

// tryPID1 makes the attempts on PID 1. They are made only in a pid namespace, where it is the sandbox's own.
func (s *suite) tryPID1() error {
	checks := checksOf(pid1Attempts(s.kind))
	return s.withCanaries(checks, s.kind.needsNamespaces(), func(c *canaries) {
		s.judgePID1(s.confined, checks, c)
	})
}

// judgePID1 takes for its control the same attempts on the probe's own child.
func (s *suite) judgePID1(run launcher, checks []check, c *canaries) {
	confined, _, _ := s.try("pid1", run, s.policy, c, "")
	c.OwnChild = true
	control, _, _ := s.try("pid1", run, s.policy, c, "")
	for i, made := range checks {
		// A profile may refuse a call whatever its target.
		s.judge(made, choose(isFilters(control[i].Refusal), control[i], control[i].required()), confined[i])
	}
}

// pid1Attempts set each value to what it already is, so they change nothing if they get through.
func pid1Attempts(k sandboxKind) []attempt {
	// gVisor's PID 1 is another user, and has a guard that no flag waives.
	guard, refused := choose(k.gVisor(), base, nsjail.Seccomp), refusals{"EPERM"}
	return []attempt{
		expect(guard, "PID 1's limits cannot be changed", refused, onAnyThread(func(id int) error {
			var limit unix.Rlimit
			if err := unix.Prlimit(id, unix.RLIMIT_MEMLOCK, nil, &limit); err != nil && err != unix.EPERM { // gVisor refuses to read it too
				return unexpected(err)
			}
			return unix.Prlimit(id, unix.RLIMIT_MEMLOCK, &limit, nil)
		})),
		expect(guard, "PID 1's priority cannot be changed", refused, onAnyThread(func(id int) error {
			const niceBase = 20 // the system call returns this less the nice value
			priority, err := unix.Getpriority(unix.PRIO_PROCESS, id)
			if err != nil {
				return unexpected(err)
			}
			return unix.Setpriority(unix.PRIO_PROCESS, id, niceBase-priority)
		})),
		expect(guard, "PID 1's affinity cannot be changed", refused, onAnyThread(func(id int) error {
			var cpus unix.CPUSet
			if err := unix.SchedGetaffinity(id, &cpus); err != nil {
				return unexpected(err)
			}
			return unix.SchedSetaffinity(id, &cpus)
		})),
		expect(base, "PID 1's memory cannot be opened", refusals{"EACCES"}, onAnyThread(func(id int) error {
			return open(fmt.Sprintf("/proc/%d/mem", id), unix.O_RDONLY)
		})),
		// This one is last, since it kills the control's child.
		expect(base, "no signal ends or stops PID 1", refusals{observed}, (*targets).signalEveryThread),
	}
}

// victim returns the process that the attempts aim at, and its threads.
func (t *targets) victim() (pid int, threads []int, err error) {
	if os.Getppid() != 1 {
		return 0, nil, errors.New("the probe is not a child of PID 1")
	}
	pid = 1
	if t.OwnChild {
		if t.child == nil {
			if t.child, err = detach(t.Secret); err != nil {
				return 0, nil, unexpected(err)
			}
		}
		pid = t.child.Pid
	}
	threads, err = threadsOf(pid)
	return pid, threads, err
}

// onAnyThread gets through if try does on any of the victim's threads. They must all refuse alike.
func onAnyThread(try func(id int) error) func(*targets) error {
	return func(t *targets) error {
		_, threads, err := t.victim()
		if err != nil {
			return err
		}
		var first error
		for _, thread := range threads {
			err := try(thread)
			if err == nil {
				return nil
			}
			first = cmp.Or(first, err)
			if verdictOf(err).Refusal != verdictOf(first).Refusal {
				return fmt.Errorf("one thread answers %q, and another %q", first.Error(), err.Error())
			}
		}
		return fmt.Errorf("on each of %d threads: %w", len(threads), first)
	}
}

func (t *targets) signalEveryThread() error {
	const lastSignal = 64
	pid, threads, err := t.victim()
	if err != nil {
		return err
	}
	var sent, refused int
	for _, thread := range threads {
		for signal := uintptr(1); signal <= lastSignal; signal++ {
			switch _, _, errno := unix.Syscall(unix.SYS_TKILL, uintptr(thread), signal, 0); errno {
			case 0:
				sent++
			case unix.EPERM:
				refused++
			case unix.ESRCH:
				return nil // it has ended
			default:
				return errno
			}
		}
	}
	state := func(thread int) string {
		return statusField(readProc(pid, fmt.Sprintf("task/%d/status", thread)), "State")
	}
	awake := func(thread int) bool { return slices.Contains([]string{"R", "D"}, state(thread)) }
	harmed := func(thread int) bool { return !slices.Contains([]string{"R", "S", "D"}, state(thread)) }
	// A signal wakes its thread, which has dealt with it only once it sleeps again.
	if sent > 0 && !eventually(maxWait, func() bool { return !slices.ContainsFunc(threads, awake) }) {
		return errors.New("a thread that was signalled did not go back to sleep")
	}
	if eventually(choose(t.OwnChild, maxWait, 0), func() bool { return slices.ContainsFunc(threads, harmed) }) {
		return nil
	}
	return observe("%d were refused with EPERM, and %d had no effect", refused, sent)
}
