package selftest

import (
	"encoding/json"
	"errors"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail"
)

// An excess is a bounded use of more than a limit allows.
type excess struct {
	name  string
	layer nsjail.Layer
	// kind and amount are the flood's.
	kind   string
	amount int64
	limit  func(*nsjail.Policy) (lowered bool)
	// expected is the ending that the limit causes, or the errno of the call that it fails.
	expected refusal
}

const (
	mebibyte = 1 << 20
	// grace is how long a confined flood waits for a polled limit to notice it.
	grace = 4 * time.Second
)

func (s *suite) excesses() []excess {
	memory, tasks := int64(48*mebibyte), 32
	if s.kind.gVisor() {
		memory, tasks = 192*mebibyte, 16 // its kernel's memory counts too, and it forks slowly
	}
	return []excess{
		{"wall time is limited", limits, "sleep", 200, func(p *nsjail.Policy) bool { return lower(&p.Timeout, 150*time.Millisecond) }, statusRefusal(nsjail.StatusTimeout)},
		{"CPU time is limited", limits, "spin", 150, func(p *nsjail.Policy) bool { return lower(&p.CPUTime, 100*time.Millisecond) }, statusRefusal(nsjail.StatusCPUTime)},
		{"output is limited", limits, "print", mebibyte / 2, func(p *nsjail.Policy) bool { return lower(&p.MaxOutput, 64<<10) }, statusRefusal(nsjail.StatusOutput)},
		{"scratch space is limited", nsjail.Namespaces, "write", 4 * mebibyte, func(p *nsjail.Policy) bool { return lower(&p.Disk, mebibyte) }, "ENOSPC"},
		{"scratch files are limited in number", nsjail.Namespaces, "create", 2500, func(p *nsjail.Policy) bool { return lower(&p.Disk, mebibyte) }, "ENOSPC"},
		{"processes are limited", limits, "fork", int64(tasks) * 3 / 2, func(p *nsjail.Policy) bool { return lower(&p.Pids, tasks) }, "EAGAIN"},
		{"memory is limited", limits, "memory", 2 * memory, func(p *nsjail.Policy) bool { return lower(&p.Memory, memory) }, statusRefusal(nsjail.StatusMemory)},
	}
}

func (e excess) check() check {
	return check{name: e.name, layer: e.layer, expected: refusals{e.expected}}
}

// lower sets a limit low enough to meet quickly, unless the policy lifts it.
func lower[T ~int | ~int64 | ~float64](limit *T, value T) (lowered bool) {
	lowered = *limit != nsjail.Unlimited
	if lowered {
		*limit = value
	}
	return lowered
}

// tryLimits gives each excess a sandbox of its own. In a microVM, where that is a boot, they are commands of one session.
func (s *suite) tryLimits() error {
	if !s.kind.microVM() {
		s.tryQuota(nil)
		s.tryExcesses(s.confined)
		return nil
	}
	policy, checks := s.policy, []check{}
	for _, excess := range s.excesses() {
		excess.limit(&policy)
		checks = append(checks, excess.check())
	}
	policy.Timeout, policy.CPUTime, policy.MaxOutput = s.policy.Timeout, s.policy.CPUTime, s.policy.MaxOutput // each command has its own
	var throttling *verdict
	hasQuota := s.lacksQuota() == ""
	if hasQuota {
		lower(&policy.CPUs, s.quotas()[0])
	}
	s.withSession(policy, checks, func(_ *nsjail.Session, inSession launcher) {
		s.tryExcesses(inSession)
		if hasQuota { // last, since on a busy host it takes many periods to meet the quota in one
			throttling = new(spinUnder(inSession, nsjail.Policy{}))
		}
	})
	s.tryQuota(throttling)
	return nil
}

func (s *suite) tryExcesses(confine launcher) {
	for _, excess := range s.excesses() {
		if excess.kind == "create" && s.kind.guest() {
			s.skip("a guest makes files too slowly to reach it; the native level checks the same mount", excess.check())
			continue
		}
		policy := s.policy
		lowered := excess.limit(&policy)
		try := func(run launcher, wait time.Duration) (said verdict) {
			result, err := run(launch{args: probeArgs("flood", excess.kind, strconv.FormatInt(excess.amount, 10), wait.String()), policy: policy})
			switch {
			case err != nil:
				return inconclusive(err)
			case result.Status != nsjail.StatusExited && result.Status != nsjail.StatusSignaled:
				return endedAs(result.Status)
			case json.Unmarshal([]byte(result.Stderr), &said) != nil:
				return inconclusive(probeFailure(result))
			}
			return said
		}
		wait := choose(lowered && excess.expected.isStatus(), grace, 0)
		confined := try(confine, wait)
		// With no namespaces the limit may count the user's other processes, which come and go.
		for tries := 1; excess.kind == "fork" && s.kind.bare && lowered && confined.Refusal == "" && tries < 5; tries++ {
			confined = try(confine, wait)
		}
		s.judge(excess.check(), try(s.unconfined, 0), confined)
	}
}

// flood uses an amount of something, keeps it for a while, and says how that went.
func flood(kind, amountText, waitText string) error {
	amount, err := strconv.Atoi(amountText)
	wait, waitErr := time.ParseDuration(waitText)
	if err = errors.Join(err, waitErr); err != nil {
		return err
	}
	switch kind {
	case "memory":
		// One call faults it all in. A loop alone would crawl, as the pressure evicts its own code.
		var memory []byte
		memory, err = unix.Mmap(-1, 0, amount, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
		for i := 0; i < len(memory); i += 4096 {
			memory[i] = 1
		}
	case "sleep":
		time.Sleep(time.Duration(amount) * time.Millisecond)
	case "spin":
		err = spin(time.Duration(amount) * time.Millisecond)
	case "print":
		_, err = os.Stdout.Write(make([]byte, amount))
	case "write":
		err = fill(8, amount/8)
	case "create":
		err = fill(amount, 0)
	case "fork":
		err = forkMany(amount)
	}
	if err == nil {
		time.Sleep(wait)
	}
	return json.NewEncoder(os.Stderr).Encode(verdictOf(err))
}

// spin uses so much more processor time.
func spin(amount time.Duration) error {
	var began, now unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &began)
	for err == nil && now.Nano()-began.Nano() < int64(amount) {
		err = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now)
	}
	return err
}

func fill(files, size int) error {
	dir, err := os.MkdirTemp("", "jail-selftest-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	for i := 0; i < files && err == nil; i++ {
		err = os.WriteFile(dir+"/"+strconv.Itoa(i), make([]byte, size), 0o600)
	}
	return err
}

// forkMany makes children that exit at once, and count until they are reaped.
func forkMany(count int) error {
	for range count {
		pid, errno := forkAndExit()
		if errno != 0 {
			return errno
		}
		defer func() { _, _ = unix.Wait4(int(pid), nil, 0, nil) }()
	}
	return nil
}

// The child has no runtime, so it must not grow its stack.
//
//go:nosplit
//go:norace
func forkAndExit() (uintptr, syscall.Errno) {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if errno == 0 && pid == 0 {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
	}
	return pid, errno
}
