package nsjail

import (
	"cmp"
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
	stat, ok := procfs.ParseStat(line)
	return process{own: stat.Own, children: stat.Children, threads: stat.Threads, bytes: stat.ResidentBytes}, ok
}
