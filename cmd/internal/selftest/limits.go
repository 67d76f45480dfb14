package selftest

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cgroup"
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
		{"memory is limited", limits, "memory", 2 * memory, func(p *nsjail.Policy) bool { return lower(&p.Memory, memory) }, statusRefusal(nsjail.StatusMemory)},
		{"wall time is limited", limits, "sleep", 200, func(p *nsjail.Policy) bool { return lower(&p.Timeout, 150*time.Millisecond) }, statusRefusal(nsjail.StatusTimeout)},
		{"CPU time is limited", limits, "spin", 150, func(p *nsjail.Policy) bool { return lower(&p.CPUTime, 100*time.Millisecond) }, statusRefusal(nsjail.StatusCPUTime)},
		{"output is limited", limits, "print", mebibyte / 2, func(p *nsjail.Policy) bool { return lower(&p.MaxOutput, 64<<10) }, statusRefusal(nsjail.StatusOutput)},
		{"scratch space is limited", nsjail.Namespaces, "write", 4 * mebibyte, func(p *nsjail.Policy) bool { return lower(&p.Disk, mebibyte) }, "ENOSPC"},
		{"scratch files are limited in number", nsjail.Namespaces, "create", 2500, func(p *nsjail.Policy) bool { return lower(&p.Disk, mebibyte) }, "ENOSPC"},
		{"processes are limited", limits, "fork", int64(tasks) * 3 / 2, func(p *nsjail.Policy) bool { return lower(&p.Pids, tasks) }, "EAGAIN"},
	}
}

// lower sets a limit low enough to meet quickly, unless the policy lifts it.
func lower[T ~int | ~int64 | ~float64](limit *T, value T) (lowered bool) {
	lowered = *limit != nsjail.Unlimited
	if lowered {
		*limit = value
	}
	return lowered
}

func (s *suite) tryLimits() error {
	for _, excess := range s.excesses() {
		made := check{name: excess.name, layer: excess.layer, expected: refusals{excess.expected}}
		if excess.kind == "create" && s.kind.gVisor() {
			s.skip("gVisor makes files too slowly to reach it; the native level checks the same mount", made)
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
		confined := try(s.confined, wait)
		// With no namespaces the limit may count the user's other processes, which come and go.
		for tries := 1; excess.kind == "fork" && s.kind.bare && lowered && confined.Refusal == "" && tries < 5; tries++ {
			confined = try(s.confined, wait)
		}
		s.judge(made, try(s.unconfined, 0), confined)
	}
	return nil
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
		var memory []byte
		memory, err = unix.Mmap(-1, 0, amount, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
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
