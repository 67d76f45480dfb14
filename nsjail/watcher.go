package nsjail

import (
	"bytes"
	"cmp"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/pid1"
)

// A watcher stands in for a cgroup by reading the room's /proc. It runs in the
// supervisor, where the program cannot slow it down.
type watcher struct {
	proc     *os.File
	reaper   int // the pid of PID 1
	maxBytes int64
	maxTasks int
	// In a session, covers picks out one command's processes, and killing is
	// told of each that is about to be killed.
	covers  func(pid string) bool
	killing func(pid string)

	cpuTime     time.Duration
	peakBytes   int64
	memoryKills int64
	pidsHit     bool
	buffer      [4096]byte
}

// A process is one line of /proc/PID/stat.
type process struct {
	pid      string
	threads  int
	bytes    int64
	own      time.Duration
	children time.Duration // of those that it has reaped
}

// look takes one sample, and kills the largest processes while memory is over the limit.
func (w *watcher) look() {
	var processes []process
	var cpuTime time.Duration
	var tasks int
	for _, pid := range w.pids() {
		if pid[0] < '1' || pid[0] > '9' {
			continue
		}
		p, ok := parseStat(w.read(pid + "/stat"))
		if w.covers != nil && !w.covers(pid) {
			if pid != "1" {
				tasks += p.threads // a session's processes share one limit
			}
			continue
		}
		if cpuTime += p.children; !ok || pid == strconv.Itoa(w.reaper) {
			continue
		}
		p.pid = pid
		if p.bytes == 0 && p.threads > 1 {
			p.bytes = w.ownBytes(p) // its first thread has exited, and so shows no memory
		}
		cpuTime, tasks, processes = cpuTime+p.own, tasks+p.threads, append(processes, p)
	}
	w.cpuTime = max(w.cpuTime, cpuTime)
	w.pidsHit = w.pidsHit || w.maxTasks > 0 && tasks >= w.maxTasks

	// Resident sets count shared and file pages, so confirm before acting on them.
	total := totalBytes(processes)
	if w.maxBytes > 0 && total > w.maxBytes {
		for i, p := range processes {
			processes[i].bytes = w.ownBytes(p)
		}
		total = totalBytes(processes)
	}
	w.peakBytes = max(w.peakBytes, total)
	slices.SortFunc(processes, func(a, b process) int { return cmp.Compare(b.bytes, a.bytes) })
	for _, p := range processes {
		if w.maxBytes == 0 || total <= w.maxBytes {
			break
		}
		w.kill(p.pid)
		total -= p.bytes
	}
}

// pids lists the room's processes, among other names.
func (w *watcher) pids() (pids []string) {
	if w.reaper == 1 {
		return w.names(".")
	}
	for _, pid := range append(pid1.Descendants(w.reaper), w.reaper) {
		pids = append(pids, strconv.Itoa(pid))
	}
	return pids
}

func totalBytes(processes []process) (total int64) {
	for _, p := range processes {
		total += p.bytes
	}
	return total
}

// ownBytes is a process's share of the memory that cannot be paged back to a file.
func (w *watcher) ownBytes(p process) int64 {
	for _, thread := range w.names(p.pid + "/task") {
		rollup := w.read(p.pid + "/task/" + thread + "/smaps_rollup")
		if len(rollup) > 0 {
			return kilobytes(rollup, "\nPss_Anon:") + kilobytes(rollup, "\nPss_Shmem:") + kilobytes(rollup, "\nSwapPss:")
		}
	}
	return p.bytes
}

func (w *watcher) kill(pid string) {
	if w.killing != nil {
		w.killing(pid)
	}
	// A /proc folder serves as a pidfd, which spares translating the number.
	if fd, err := w.open(pid); err == nil {
		if unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) == nil {
			w.memoryKills++
		}
		unix.Close(fd)
	}
}

func (w *watcher) open(name string) (int, error) {
	return unix.Openat(int(w.proc.Fd()), name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// read returns the start of a file, valid until the next read, or nothing.
func (w *watcher) read(name string) []byte {
	fd, err := w.open(name)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	n, _ := unix.Read(fd, w.buffer[:])
	return w.buffer[:max(n, 0)]
}

func (w *watcher) names(dir string) (names []string) {
	fd, err := w.open(dir)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	for {
		n, _ := unix.ReadDirent(fd, w.buffer[:])
		if n <= 0 {
			return names
		}
		_, _, names = unix.ParseDirent(w.buffer[:n], -1, names)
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

func kilobytes(text []byte, label string) int64 {
	_, rest, _ := bytes.Cut(text, []byte(label))
	number, _, _ := bytes.Cut(rest, []byte("kB"))
	value, _ := strconv.ParseInt(string(bytes.TrimSpace(number)), 10, 64)
	return value << 10
}
