package limits

import (
	"bytes"
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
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

type process struct {
	pid     string
	threads int
	bytes   int64
	// task is the folder that shows its memory, and memfds the size of those that it holds.
	task   string
	shmem  bool
	memfds int64
}

// sample takes one sample, and kills the largest processes while memory is over
// the limit. It reports whether there are any processes.
func (s *sampler) sample() (found bool) {
	var processes []*process
	reaper, _ := procfs.ParseStat(s.Read(strconv.Itoa(s.Reaper) + "/stat"))
	cpuTime, tasks := reaper.Children, 0
	if s.covers != nil {
		cpuTime = 0
	}
	for _, pid := range s.Processes() {
		stat, ok := procfs.ParseStat(s.Read(pid + "/stat"))
		tasks += stat.Threads // a session's processes share one limit
		if ok && (s.covers == nil || s.covers(pid)) {
			cpuTime += stat.Own + stat.Children
			processes = append(processes, &process{pid: pid, threads: stat.Threads})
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
	slices.SortFunc(processes, func(a, b *process) int { return cmp.Compare(b.bytes+b.memfds, a.bytes+a.memfds) })
	for _, p := range processes {
		if s.maxBytes == 0 || total <= s.maxBytes {
			break
		}
		s.kill(p.pid)
		total -= p.bytes + p.memfds
	}
	return tasks > 0
}

// Measure takes one sample of a sandbox's processes, and enforces nothing. The memory leaves out its files.
func Measure(proc procfs.Reader) (cpuTime time.Duration, memoryBytes int64) {
	s := &sampler{Reader: proc, warn: func(...string) {}}
	s.sample()
	return s.cpuTime, s.peakBytes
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

// heldMemory is memory that no process need map or hold open.
type heldMemory struct {
	ready *wire.Ready
	// stage is the scratch space's device. given is what the supervisor put there
	// or in stdin, which a cgroup would not count either.
	stage uint64
	given int64
}

// shmemDevice is the kernel's own tmpfs, of memfds, System V segments and shared anonymous mappings.
var shmemDevice = sync.OnceValue(func() uint64 {
	fd, _ := unix.MemfdCreate("probe", unix.MFD_CLOEXEC)
	probe := os.NewFile(uintptr(fd), "probe") // nil if that failed
	defer probe.Close()
	return deviceOf(probe)
})

var sharedMemfd atomic.Pointer[procfs.FileID]

// ShareMemfd names the one sealed memfd that this process lends to its sandboxes. A cgroup would not charge them for it, so no sampler does.
func ShareMemfd(file *os.File) {
	var stat unix.Stat_t
	if unix.Fstat(int(file.Fd()), &stat) == nil {
		sharedMemfd.Store(&procfs.FileID{Device: stat.Dev, Inode: stat.Ino})
	}
}

// ScratchBytes is what a stage holds in memory.
func ScratchBytes(stage *os.File) int64 {
	var stat unix.Statfs_t
	if stage == nil || unix.Fstatfs(int(stage.Fd()), &stat) != nil || stat.Type != unix.TMPFS_MAGIC {
		return 0
	}
	return int64(stat.Blocks-stat.Bfree) * stat.Bsize
}

func deviceOf(file *os.File) uint64 {
	var stat unix.Stat_t
	_ = unix.Fstat(int(file.Fd()), &stat) // a nil file has device 0
	return stat.Dev
}

func (s *sampler) heldBytes() int64 {
	h := s.held
	if h == nil {
		return 0
	}
	total := ScratchBytes(h.ready.Stage) - h.given
	for file, columns := range map[*os.File][]string{h.ready.Segments: {"rss", "swap"}, h.ready.Queues: {"cbytes"}} {
		if file != nil {
			total += sumColumns(s.Reread(int(file.Fd())), columns)
		}
	}
	return total
}

// sumColumns adds up the named columns of a table whose first line is its heading.
func sumColumns(table []byte, columns []string) (total int64) {
	heading, rows, _ := strings.Cut(string(table), "\n")
	names := strings.Fields(heading)
	for row := range strings.Lines(rows) {
		for i, field := range strings.Fields(row) {
			if i < len(names) && slices.Contains(columns, names[i]) {
				value, _ := strconv.ParseInt(field, 10, 64)
				total += value
			}
		}
	}
	return total
}

// measure returns the memory that cannot be paged back to a file, with each
// page counted once. It gives 0 where that cannot be more than the last measure.
func (s *sampler) measure(processes []*process) int64 {
	memfds, search := map[procfs.FileID]int64{}, procfs.Search{Reader: &s.Reader}
	shared := cmp.Or(sharedMemfd.Load(), new(procfs.FileID))
	memfds[*shared] = 0 // which leaves out its mappings too
	note := func(file procfs.Unlinked) (size int64) {
		if file.Device == shmemDevice() && file.FileID != *shared {
			memfds[file.FileID], size = file.Bytes, file.Bytes
		}
		return size
	}
	var resident int64
	for _, p := range processes {
		s.readResident(p)
		resident, p.memfds = resident+p.bytes, 0
		search.In(p.task, func(file procfs.Unlinked) { p.memfds += note(file) })
	}
	s.searchThreads(&search, processes, memfds, note)
	whole := !search.Denied || s.covers != nil || search.Undumpable(func(file procfs.Unlinked) { note(file) })
	if (search.Partial || !whole) && !s.warned && s.warn != nil && s.maxBytes > 0 {
		s.warned = true
		s.warn("the program's descriptors were too many or could not be read, so --memory may have missed a memfd")
	}
	files := s.heldBytes()
	for _, size := range memfds {
		files += size
	}
	files = max(files, 0)

	// Resident sets count a shared page in each process, so this is only a bound,
	// but the exact figure costs a walk of every page table.
	bound := resident + files
	if len(processes) == 1 && !processes[0].shmem {
		return bound
	} else if over := s.maxBytes > 0 && bound > s.maxBytes; !over && (bound <= s.peakBytes || bound == s.measuredAt) {
		return 0
	}
	s.measuredAt = bound
	for _, p := range processes {
		p.bytes = s.proportional(p, memfds)
		files += p.bytes
	}
	return files
}

// searchThreads finds the memfds of threads that have a table of descriptors of their own.
func (s *sampler) searchThreads(search *procfs.Search, processes []*process, memfds map[procfs.FileID]int64, note func(procfs.Unlinked) int64) {
	began, known := time.Now(), s.apart
	all := began.After(s.nextThreadSearch)
	s.apart = nil
	for _, p := range processes {
		if p.threads < 2 || !all && len(known) == 0 {
			continue
		}
		for _, thread := range s.Threads(p.pid) {
			if before := len(memfds); all || slices.Contains(known, thread) {
				own := procfs.Search{Reader: search.Reader}
				own.In(thread, func(file procfs.Unlinked) {
					if _, counted := memfds[file.FileID]; !counted {
						p.memfds += note(file)
					}
				})
				search.Partial = search.Partial || own.Partial
				if len(memfds) > before {
					s.apart = append(s.apart, thread)
				}
			}
		}
	}
	if all { // such a search nearly always repeats that of each process, so space them out
		s.nextThreadSearch = began.Add(max(250*time.Millisecond, 50*time.Since(began)))
	}
}

// readResident finds a process's resident memory, less that of ordinary files.
func (s *sampler) readResident(p *process) {
	read := func(task string) (alive bool) {
		status := s.Read(task + "/status")
		shmem := procfs.Bytes(status, "RssShmem:")
		p.task, p.shmem, p.bytes = task, shmem > 0, procfs.Bytes(status, "RssAnon:")+shmem+procfs.Bytes(status, "VmSwap:")
		return procfs.Bytes(status, "VmSize:") > 0
	}
	// A first thread that has exited shows no memory and no descriptors.
	if !read(p.pid) && p.threads > 1 {
		_ = slices.ContainsFunc(s.Threads(p.pid), read)
	}
}

// proportional is a process's share of its pages, less those of files that are counted whole.
func (s *sampler) proportional(p *process, memfds map[procfs.FileID]int64) int64 {
	rollup := s.Read(p.task + "/smaps_rollup")
	own, shmem := procfs.Bytes(rollup, "Pss_Anon:")+procfs.Bytes(rollup, "SwapPss:"), procfs.Bytes(rollup, "Pss_Shmem:")
	if len(rollup) == 0 && procfs.Bytes(s.Read(p.task+"/status"), "VmSize:") > 0 {
		return p.bytes // it lives, and may not be looked at
	} else if shmem == 0 {
		return own
	}
	for _, mapping := range procfs.Mappings(s.Read(p.task + "/smaps")) {
		_, counted := memfds[mapping.FileID]
		if h := s.held; h != nil {
			segment := h.ready.Segments != nil && mapping.Device == shmemDevice() && strings.HasPrefix(mapping.Name, "/SYSV")
			counted = counted || segment || mapping.Device == h.stage
		}
		if counted {
			shmem -= mapping.SharedBytes
		}
	}
	return own + max(shmem, 0)
}
