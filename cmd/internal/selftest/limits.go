package selftest

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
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
	limit  func(*nsjail.Policy)
	// status is the ending that the limit causes, or empty if it makes a call fail.
	status nsjail.Status
}

const (
	mebibyte = 1 << 20
	// grace is how long a confined flood waits for a polled limit to notice it.
	grace = 4 * time.Second

	floodDone    = "flood: done"
	floodStopped = "flood: stopped: "
)

func (s *suite) excesses() []excess {
	memory := int64(48 * mebibyte)
	if !s.native() {
		memory = 192 * mebibyte // the other kernel or the engine counts too
	}
	list := []excess{
		{"memory is limited", limits, "memory", 2 * memory, func(p *nsjail.Policy) { lower(&p.Memory, memory) }, nsjail.StatusMemory},
		{"wall time is limited", limits, "sleep", 200, func(p *nsjail.Policy) { lower(&p.Timeout, 150*time.Millisecond) }, nsjail.StatusTimeout},
		{"CPU time is limited", limits, "spin", 150, func(p *nsjail.Policy) { p.CPUTime = 100 * time.Millisecond }, nsjail.StatusCPUTime},
		{"output is limited", limits, "print", mebibyte / 2, func(p *nsjail.Policy) { lower(&p.MaxOutput, 64<<10) }, nsjail.StatusOutput},
		{"scratch space is limited", nsjail.Namespaces, "write", 4 * mebibyte, func(p *nsjail.Policy) { lower(&p.Disk, mebibyte) }, ""},
	}
	if s.native() {
		list = append(list,
			excess{"scratch files are limited in number", nsjail.Namespaces, "create", 2500, func(p *nsjail.Policy) { lower(&p.Disk, mebibyte) }, ""},
			excess{"processes are limited", limits, "fork", 48, func(p *nsjail.Policy) { lower(&p.Pids, 32) }, ""})
	}
	return list
}

// lower sets a limit low enough to meet quickly, unless the policy lifts it.
func lower[T ~int | ~int64](limit *T, value T) {
	if *limit != nsjail.Unlimited {
		*limit = value
	}
}

func (s *suite) tryLimits() error {
	for _, excess := range s.excesses() {
		policy := s.policy
		excess.limit(&policy)
		try := func(run launcher, wait time.Duration) verdict {
			result, err := run(launch{args: probeArgs("flood", excess.kind, strconv.FormatInt(excess.amount, 10), wait.String()), policy: policy})
			if err != nil {
				return verdict{Lost: err.Error()}
			}
			return excess.verdict(result)
		}
		wait := grace
		if excess.status == "" {
			wait = 0
		}
		s.judge(excess.name, excess.layer, try(s.unconfined, 0), try(s.confined, wait))
	}
	return nil
}

func (e excess) verdict(result *nsjail.Result) verdict {
	said := strings.TrimSpace(result.Stderr)
	why, stopped := strings.CutPrefix(said, floodStopped)
	switch {
	case result.Status == e.status:
		return verdict{Stopped: "the run ended as " + string(e.status)}
	case said == floodDone:
		return verdict{}
	case stopped:
		return verdict{Stopped: why}
	}
	return verdict{Lost: ending(result)}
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
		for used := (unix.Timespec{}); err == nil && used.Nano() < int64(amount)*1e6; {
			err = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used)
		}
	case "print":
		_, err = os.Stdout.Write(make([]byte, amount))
	case "write":
		err = fill(8, amount/8)
	case "create":
		err = fill(amount, 0)
	case "fork":
		err = forkMany(amount)
	}
	if slices.ContainsFunc([]error{unix.ENOSPC, unix.EFBIG, unix.EAGAIN, unix.ENOMEM}, func(full error) bool { return errors.Is(err, full) }) {
		_, err = fmt.Fprintln(os.Stderr, floodStopped+err.Error())
	} else if err == nil {
		time.Sleep(wait)
		_, err = fmt.Fprintln(os.Stderr, floodDone)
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
