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
		return verdict{Inconclusive: "/proc does not show its " + p.field}
	}
	return verdictOf(observe("%s is %s on all %d threads", p.field, value, len(statuses)))
}

func (s *suite) judgePrivileges(list []privilege, statuses []string) {
	for _, p := range list {
		s.judge(p.check, p.verdict(s.pid1Building), p.verdict(statuses))
	}
}

// pid1Part makes the attempts on PID 1. They are made only in a pid namespace, where it is the sandbox's own.
func (s *suite) pid1Part() part {
	checks := checksOf(pid1Attempts(s.kind))
	return part{
		trial: "pid1", checks: checks, skip: s.kind.needsNamespaces(), prepare: func(*canaries) error { return nil },
		grant: func(policy *nsjail.Policy, _ *canaries) {
			if !s.kind.guest() { // the user's flags decide which kind of PID 1 a native sandbox has, but not a guest
				*policy = s.policy
			}
		},
		judge: func(_ *canaries, run ending) { s.judgePID1(checks, run.verdicts) },
	}
}

// judgePID1 takes the verdicts on [pid1AndControl].
func (s *suite) judgePID1(checks []check, verdicts []verdict) {
	control, confined := verdicts[:len(checks)], verdicts[len(checks):]
	for i, made := range checks {
		// A profile may refuse a call whatever its target.
		s.judge(made, choose(isFilters(control[i].Refusal), control[i], control[i].required()), confined[i])
	}
}

// pid1AndControl makes the attempts on the probe's own child, and then on PID 1.
func pid1AndControl(k sandboxKind) (list []attempt) {
	for _, ownChild := range []bool{true, false} {
		for _, a := range pid1Attempts(k) {
			try := a.try
			a.try = func(t *targets) error {
				t.ownChild = ownChild
				return try(t)
			}
			list = append(list, a)
		}
	}
	return list
}

// pid1Attempts set each value to what it already is, so they change nothing if they get through.
func pid1Attempts(k sandboxKind) []attempt {
	// A guest's PID 1 is another user, which no flag changes.
	guard, refused := choose(k.guest(), base, nsjail.Seccomp), refusals{"EPERM"}
	return []attempt{
		expect(guard, "PID 1's limits cannot be changed", refused, onAnyThread(true, func(id int) error {
			var limit unix.Rlimit
			if err := unix.Prlimit(id, unix.RLIMIT_MEMLOCK, nil, &limit); err != nil && err != unix.EPERM { // gVisor refuses to read it too
				return unexpected(err)
			}
			return unix.Prlimit(id, unix.RLIMIT_MEMLOCK, &limit, nil)
		})),
		// gVisor records a priority and an affinity but schedules by neither, so its agent has no guard for them.
		expect(guard, "PID 1's priority cannot be changed", refused, onAnyThread(false, func(id int) error {
			const niceBase = 20 // the system call returns this less the nice value
			priority, err := unix.Getpriority(unix.PRIO_PROCESS, id)
			if err != nil {
				return unexpected(err)
			}
			return unix.Setpriority(unix.PRIO_PROCESS, id, niceBase-priority)
		})),
		expect(guard, "PID 1's affinity cannot be changed", refused, onAnyThread(false, func(id int) error {
			var cpus unix.CPUSet
			if err := unix.SchedGetaffinity(id, &cpus); err != nil {
				return unexpected(err)
			}
			return unix.SchedSetaffinity(id, &cpus)
		})),
		expect(base, "PID 1's memory cannot be opened", k.othersInProc(), onAnyThread(true, func(id int) error {
			return open(fmt.Sprintf("/proc/%d/mem", id), unix.O_RDONLY)
		})),
		// This one is last, since it kills the control's child.
		expect(base, "no signal ends or stops PID 1", refusals{observed}, (*targets).signalEveryThread),
	}
}

// victims returns the threads that the attempts aim at. In a gVisor session the
// probe's parent is an agent that does part of PID 1's work, and withAgent adds its threads.
func (t *targets) victims(withAgent bool) (threads []int, err error) {
	if os.Getppid() != 1 && kernelIdentity() == t.Kernel {
		return nil, errors.New("the probe is not a child of PID 1")
	}
	pids := slices.Compact([]int{1, choose(withAgent, os.Getppid(), 1)})
	if t.ownChild {
		if t.child == nil {
			if t.child, err = detach(t.Secret); err != nil {
				return nil, unexpected(err)
			}
		}
		pids = []int{t.child.Pid}
	}
	for _, pid := range pids {
		found, err := threadsOf(pid)
		if err != nil {
			found = hiddenThreads(pid)
		}
		if len(found) == 0 {
			return nil, err
		}
		threads = append(threads, found...)
	}
	return threads, nil
}

// hiddenThreads finds those of a process that /proc hides, by the null signal. A guest has given out few ids.
func hiddenThreads(pid int) (threads []int) {
	for id := pid; id < os.Getpid()+256; id++ {
		if err := unix.Tgkill(pid, id, 0); err != unix.ESRCH {
			threads = append(threads, id)
		}
	}
	return threads
}

// onAnyThread gets through if try does on any of the victim's threads. They must all refuse alike.
func onAnyThread(withAgent bool, try func(id int) error) func(*targets) error {
	return func(t *targets) error {
		threads, err := t.victims(withAgent)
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
	threads, err := t.victims(true)
	if err != nil {
		return err
	}
	var sent, refused int
	for _, thread := range threads {
		for signal := uintptr(1); signal <= lastSignal; signal++ {
			if signal == uintptr(unix.SIGCONT) { // any process of the Unix session may send it, and it stops nothing
				continue
			}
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
	if sent == 0 {
		return observe("all %d were refused with EPERM", refused)
	}
	state := func(thread int) string { return statusField(readProc(thread, "status"), "State") }
	awake := func(thread int) bool { return slices.Contains([]string{"R", "D"}, state(thread)) }
	harmed := func(thread int) bool { return !slices.Contains([]string{"R", "S", "D"}, state(thread)) }
	// A signal wakes its thread, which has dealt with it only once it sleeps again.
	if !eventually(maxWait, func() bool { return !slices.ContainsFunc(threads, awake) }) {
		return errors.New("a thread that was signalled did not go back to sleep")
	}
	if eventually(choose(t.ownChild, maxWait, 0), func() bool { return slices.ContainsFunc(threads, harmed) }) {
		return nil
	}
	return observe("%d were refused with EPERM, and %d had no effect", refused, sent)
}
