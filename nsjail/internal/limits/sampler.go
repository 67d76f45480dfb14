package limits

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A sampler stands in for a cgroup by reading the sandbox's /proc. It runs in the
// supervisor, where the program cannot slow it down.
type sampler struct {
	procfs.Reader
	maxBytes int64
	maxTasks int
	// held measures the memory that is the whole sandbox's, and is nil for one command of a session.
	held *heldMemory
	// In a session, covers picks out one command's processes, and killing is
	// told of each that is about to be killed.
	covers  func(pid string) bool
	killing func(pid string)
	warn    func(...string)

	cpuTime     time.Duration
	peakBytes   int64
	memoryKills atomic.Int64
	pidsHit     bool
	// measuredAt is the bound that the last exact measure was taken under.
	measuredAt int64
	warned     bool
	// apart are the threads that were seen with a memfd that their process's first thread lacks.
	apart            []string
	nextThreadSearch time.Time
}

// A process is one line of /proc/PID/stat.
type process struct {
	pid      string
	threads  int
	bytes    int64
	own      time.Duration
	children time.Duration // of those that it has reaped

	// task is the folder that shows its memory, and memfds the size of those that it holds.
	task   string
	shmem  bool
	memfds int64
}

// sample takes one sample, and kills the largest processes while memory is over
// the limit. It reports whether there are any processes.
func (s *sampler) sample() (found bool) {
	var processes []process
	reaper, _ := parseStat(s.Read(strconv.Itoa(s.Reaper) + "/stat"))
	cpuTime, tasks := reaper.children, 0
	if s.covers != nil {
		cpuTime = 0
	}
	for _, pid := range s.Processes() {
		p, ok := parseStat(s.Read(pid + "/stat"))
		tasks += p.threads // a session's processes share one limit
		if ok && (s.covers == nil || s.covers(pid)) {
			p.pid = pid
			cpuTime, processes = cpuTime+p.own+p.children, append(processes, p)
		}
	}
	s.cpuTime = max(s.cpuTime, cpuTime)
	s.pidsHit = s.pidsHit || s.maxTasks > 0 && tasks >= s.maxTasks

	total := s.measure(processes)
	if s.maxBytes > 0 && total > s.maxBytes {
		// A fork or an exit during a measure has a shared page counted twice.
		total = min(total, s.measure(processes))
	}
	s.peakBytes = max(s.peakBytes, total)
	slices.SortFunc(processes, func(a, b process) int { return cmp.Compare(b.bytes+b.memfds, a.bytes+a.memfds) })
	for _, p := range processes {
		if s.maxBytes == 0 || total <= s.maxBytes {
			break
		}
		s.kill(p.pid)
		total -= p.bytes + p.memfds
	}
	return tasks > 0
}

func (s *sampler) kill(pid string) {
	if s.killing != nil {
		s.killing(pid)
	}
	// A /proc folder serves as a pidfd, which spares translating the number.
	if fd, err := s.Open(pid); err == nil {
		if unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) == nil {
			s.memoryKills.Add(1)
		}
		unix.Close(fd)
	}
}

func parseStat(line []byte) (p process, ok bool) {
	stat, ok := procfs.ParseStat(line)
	return process{own: stat.Own, children: stat.Children, threads: stat.Threads, bytes: stat.ResidentBytes}, ok
}

func (s *sampler) usage(exited *wire.Exited) sandbox.Usage {
	// RLIMIT_NPROC counts no refusals, but a program that left that many behind must have met it.
	full := s.maxTasks > 0 && exited.Stragglers > 0 && exited.Stragglers+1 >= s.maxTasks
	return sandbox.Usage{
		CPUTime: max(exited.CPUTime, s.cpuTime), PeakBytes: max(exited.LargestBytes, s.peakBytes),
		MemoryKills: s.memoryKills.Load(), PidsHit: s.pidsHit || full,
	}
}

// mark reads the number that says which command a process descends from.
func (s *sampler) mark(pid string) uint64 { return parseMark(s.Read(pid + "/limits")) }

func parseMark(limits []byte) uint64 {
	_, rest, _ := bytes.Cut(limits, []byte("Max file locks"))
	if words := bytes.Fields(rest); len(words) > 1 {
		mark, _ := strconv.ParseUint(string(words[1]), 10, 64)
		return mark
	}
	return 0
}
