package nsjail

import (
	"bytes"
	"cmp"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/procfs"
)

// A watcher stands in for a cgroup by reading the room's /proc. It runs in the
// supervisor, where the program cannot slow it down.
type watcher struct {
	procfs.Reader
	maxBytes int64
	maxTasks int
	// held measures the memory that is the whole sandbox's, and is nil for one command of a session.
	held *heldMemory
	// In a session, covers picks out one command's processes, and killing is
	// told of each that is about to be killed.
	covers  func(pid string) bool
	killing func(pid string)
	warn    func(string)

	cpuTime     time.Duration
	peakBytes   int64
	memoryKills atomic.Int64
	pidsHit     bool
	// measuredAt is the bound that the last exact measure was taken under.
	measuredAt int64
	warned     bool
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

// look takes one sample, and kills the largest processes while memory is over
// the limit. It reports whether there are any processes.
func (w *watcher) look() (any bool) {
	var processes []process
	reaper, _ := parseStat(w.Read(strconv.Itoa(w.Reaper) + "/stat"))
	cpuTime, tasks := reaper.children, 0
	if w.covers != nil {
		cpuTime = 0
	}
	for _, pid := range w.Processes() {
		p, ok := parseStat(w.Read(pid + "/stat"))
		tasks += p.threads // a session's processes share one limit
		if ok && (w.covers == nil || w.covers(pid)) {
			p.pid = pid
			cpuTime, processes = cpuTime+p.own+p.children, append(processes, p)
		}
	}
	w.cpuTime = max(w.cpuTime, cpuTime)
	w.pidsHit = w.pidsHit || w.maxTasks > 0 && tasks >= w.maxTasks

	total := w.measure(processes)
	if w.maxBytes > 0 && total > w.maxBytes {
		// A fork or an exit during a measure has a shared page counted twice.
		total = min(total, w.measure(processes))
	}
	w.peakBytes = max(w.peakBytes, total)
	slices.SortFunc(processes, func(a, b process) int { return cmp.Compare(b.bytes+b.memfds, a.bytes+a.memfds) })
	for _, p := range processes {
		if w.maxBytes == 0 || total <= w.maxBytes {
			break
		}
		w.kill(p.pid)
		total -= p.bytes + p.memfds
	}
	return tasks > 0
}

func (w *watcher) kill(pid string) {
	if w.killing != nil {
		w.killing(pid)
	}
	// A /proc folder serves as a pidfd, which spares translating the number.
	if fd, err := w.Open(pid); err == nil {
		if unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) == nil {
			w.memoryKills.Add(1)
		}
		unix.Close(fd)
	}
}

func parseStat(line []byte) (p process, ok bool) {
	// The name may hold anything, so count from the bracket that ends it, before field 3.
	fields := bytes.Fields(line[bytes.LastIndexByte(line, ')')+1:])
	if len(fields) < 22 {
		return p, false
	}
	field := func(number int) int64 {
		value, _ := strconv.ParseInt(string(fields[number-3]), 10, 64)
		return value
	}
	const tick = 10 * time.Millisecond // USER_HZ is 100 on every architecture that we run on
	return process{
		own:      time.Duration(field(14)+field(15)) * tick,
		children: time.Duration(field(16)+field(17)) * tick,
		threads:  int(field(20)),
		bytes:    field(24) * int64(os.Getpagesize()),
	}, true
}
