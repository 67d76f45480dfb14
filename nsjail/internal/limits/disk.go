package limits

import (
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/rootfs/workspace"
)

// A Disk holds layers on the host's disk to the disk limit, which no
// unprivileged process can have the kernel do.
//
// The filesystem's free space is cheap to read, and says when the layers are
// worth measuring. It also shows what a measure cannot: a deleted file that is
// only mapped, or that waits in a socket, has no size to be read. So while the
// sandbox holds such a thing, all space that goes missing is taken to be its own.
type Disk struct {
	sandbox  sandbox.Interior
	recorder *sandbox.Recorder
	layers   *os.File
	// walking is held while the layers are walked, which may change their modes for a moment.
	walking sync.Locker
	proc    procfs.Reader
	// limit is the run's. allowed is more only in a session that has passed it,
	// where a command must still be able to start, so as to remove something.
	limit, allowed workspace.Usage
	// ownBytes are the stage's generated files.
	ownBytes int64

	mutex sync.Mutex
	used  workspace.Usage
	// unexplained is the space that went missing with nothing measured to show for it.
	unexplained int64
	// The filesystem had firstFree at the start, lastFree at the last check and
	// measuredFree at the last measure, since when it has lost taken, gains aside.
	firstFree, lastFree, measuredFree, taken int64
	nextMeasure, lastChange                  time.Time
	pids                                     []string
	forgive, hit                             bool
}

const (
	// fastestWrite, in bytes a second, sets how soon the space that is left could be gone.
	fastestWrite = 4 << 30
	minDiskPause = 2 * time.Millisecond
	// MaxDiskPause is the longest between two checks.
	MaxDiskPause = 50 * time.Millisecond
	// sessionOverrun is how far past its limit a session may be, unless the limit itself is more.
	sessionOverrun = 256 << 20
	// hostReserve is the free space, or an eighth of what there was, that no run may take unseen.
	hostReserve = 256 << 20
)

// NewDisk watches a plan's layers. ownBytes is what the stage held before any copy.
func NewDisk(p *plan.Plan, in sandbox.Interior, recorder *sandbox.Recorder, layers *os.File, walking sync.Locker, ownBytes int64) *Disk {
	d := &Disk{sandbox: in, recorder: recorder, layers: layers, walking: walking, proc: in.Proc(), ownBytes: ownBytes, lastChange: time.Now()}
	// As on the stage, there is a name for each 4K. The layers have a few of their own.
	d.limit = workspace.Usage{Bytes: p.Limits.DiskBytes, Names: max(p.Limits.DiskBytes/4096, 1024) + 4*int64(len(p.Setup.Root.Entries))}
	d.allowed = d.limit
	d.firstFree = freeBytes(layers)
	d.lastFree, d.measuredFree = d.firstFree, d.firstFree
	return d
}

func freeBytes(dir *os.File) int64 {
	var stat unix.Statfs_t
	_ = unix.Fstatfs(int(dir.Fd()), &stat)
	return int64(stat.Bavail) * stat.Bsize
}

// Check reports whether the limit has been passed since the last check, and how long the next can wait.
func (d *Disk) Check(force bool) (over bool, pause time.Duration) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	now, free := time.Now(), freeBytes(d.layers)
	if free != d.lastFree {
		d.lastChange = now
	}
	d.taken, d.lastFree = d.taken+max(d.lastFree-free, 0), free
	scratch := max(ScratchBytes(d.sandbox.Stage())-d.ownBytes, 0)
	left := func() int64 { return d.allowed.Bytes - scratch - d.used.Bytes - d.unexplained - d.taken }
	// What the host frees meanwhile could hide a write, and an empty file takes no space.
	if force || d.forgive || left() < 0 || now.After(d.nextMeasure) {
		d.measure(free, scratch)
		rest := 20 * time.Since(now)
		d.nextMeasure = now.Add(max(rest, MaxDiskPause, min(now.Sub(d.lastChange), time.Second)))
		if d.judge(left() < 0 || d.used.Names > d.allowed.Names || d.endangersHost(free), scratch) {
			return true, minDiskPause
		}
	}
	pause = time.Duration(float64(left()) / fastestWrite * float64(time.Second))
	return false, max(min(max(pause, minDiskPause, now.Sub(d.lastChange)/50), MaxDiskPause), time.Since(now))
}

func (d *Disk) judge(over bool, scratch int64) bool {
	const slack = 64 << 10
	now := workspace.Usage{Bytes: d.used.Bytes + d.unexplained + scratch, Names: d.used.Names}
	switch {
	case now.Bytes-d.limit.Bytes > max(d.limit.Bytes, sessionOverrun) || now.Names > 2*d.limit.Names+sessionOverrun/4096:
		d.hit = true
		d.sandbox.Stop(sandbox.Disk)
		return true
	case over && !d.forgive:
		d.hit, d.forgive = true, d.sandbox.StopProcesses(sandbox.Disk)
		return true
	case d.forgive && len(d.proc.Processes()) > 0 && time.Since(d.lastChange) < MaxDiskPause:
		return false // what was killed may still be writing
	case d.forgive, now.Bytes < d.allowed.Bytes-slack:
		d.forgive = false
		d.allowed = workspace.Usage{Bytes: max(d.limit.Bytes, now.Bytes+slack), Names: max(d.limit.Names, now.Names+16)}
	}
	return false
}

func (d *Disk) measure(free, scratch int64) {
	before := d.used.Bytes
	far := workspace.Usage{Bytes: d.limit.Bytes + max(d.limit.Bytes, sessionOverrun), Names: 2*d.limit.Names + sessionOverrun/4096}
	d.walking.Lock()
	d.used = workspace.Measure(d.layers, far)
	d.walking.Unlock()

	layers, deleted := deviceOf(d.layers), map[procfs.FileID]bool{}
	note := func(file procfs.Unlinked) {
		if !deleted[file.FileID] && (!file.InMemory || file.Device == layers) {
			deleted[file.FileID], d.used.Bytes = true, d.used.Bytes+file.Bytes
		}
	}
	pids, search := d.proc.Processes(), procfs.Search{Reader: &d.proc}
	for _, pid := range pids {
		search.In(pid, note)
	}
	opaque := d.used.Partial || search.Denied && !search.Undumpable(note)
	missing := d.unexplained + d.measuredFree - free
	d.measuredFree, d.taken = free, 0
	// Most often it is the host's own doing, so find that out well before the limit.
	if missing-(d.used.Bytes-before) > (d.allowed.Bytes-scratch-d.used.Bytes)/8 && !opaque && !d.holdsUnmeasured(&search, pids, deleted, note) {
		d.unexplained = 0
	} else {
		d.unexplained = max(missing-(d.used.Bytes-before), 0)
	}
}

// holdsUnmeasured searches every thread, and reports whether the sandbox may hold a file that was not noted.
func (d *Disk) holdsUnmeasured(search *procfs.Search, pids []string, noted map[procfs.FileID]bool, note func(procfs.Unlinked)) bool {
	stage := deviceOf(d.sandbox.Stage())
	unmeasured := func(m procfs.Mapping) bool {
		return strings.HasSuffix(m.Name, " (deleted)") && !noted[m.FileID] && m.Device != shmemDevice() && m.Device != stage
	}
	for _, pid := range pids {
		threads := d.proc.Threads(pid)
		for _, thread := range threads {
			// Threads share one table unless the program has gone out of its way, so each gets the whole bound.
			own := procfs.Search{Reader: search.Reader}
			if own.In(thread, note); own.InFlight(thread) || own.Partial {
				return true
			}
		}
		// The first thread shows no memory once it has exited.
		if len(threads) > 0 && slices.ContainsFunc(procfs.Mappings(d.proc.Read(threads[len(threads)-1]+"/maps")), unmeasured) {
			return true
		}
	}
	return search.Partial
}

// endangersHost is the last resort against a program that moves its files about
// faster than they can be found: the disk is nearly full, has lost more than the
// limit during this run, and the sandbox is at work.
func (d *Disk) endangersHost(free int64) bool {
	if free >= min(hostReserve, d.firstFree/8) || d.firstFree-free <= d.allowed.Bytes {
		d.pids = nil
		return false
	}
	before := d.pids
	d.pids = d.proc.Processes()
	if before != nil && !slices.Equal(before, d.pids) || slices.ContainsFunc(d.pids, d.proc.IsBusy) {
		if !d.hit {
			d.recorder.Warn("the state folder's disk is nearly full, and has lost more than --disk during this run; free some space there")
		}
		return true
	}
	return false
}

// UsedBytes is what the layers held when they were last measured.
func (d *Disk) UsedBytes() int64 {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.used.Bytes
}

// Exceeded reports whether the limit was ever passed. No check may be under way.
func (d *Disk) Exceeded() bool { return d.hit }
