package nsjail

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

const (
	memoryPollMS = 20
	// gVisorMemory is the file that holds all the memory of gVisor's processes.
	gVisorMemory = "/memfd:runsc-memory"
	// maxSearches is how often it is looked for once the program runs.
	maxSearches = 50
)

// A memoryGuard keeps the memory limit under gVisor, where two things differ.
// A process that is killed is one of gVisor's own: its death frees nothing and
// may hang the rest, so the run must end. And the program's pages need not be
// in any resident set, so a watcher must be told of the file that holds them.
type memoryGuard struct {
	engine *engine
	// files reads the room's /proc, and is nil where a cgroup keeps the limit.
	files    *watcher
	memory   int
	searches int
	peak     int64
}

func guardMemory(e *engine) hook {
	return func(r *run) error {
		g := &memoryGuard{engine: e, memory: -1}
		if w := r.limiter.watcher; w != nil && w.maxBytes > 0 {
			g.files, w.killing = &watcher{proc: w.proc}, func(string) { g.end() }
		}
		polling, err := goUntilStopped(func(stop *stopper) {
			for ok := true; ok; _, ok = stop.await(-1, 0, memoryPollMS) {
				if g.over(r) {
					g.end()
				}
			}
		})
		if err != nil {
			return err
		}
		r.atEnd(func() {
			polling.stop()
			r.result.PeakMemoryBytes = max(r.result.PeakMemoryBytes, g.peak)
			if g.memory >= 0 {
				unix.Close(g.memory)
			}
		})
		return nil
	}
}

func (g *memoryGuard) end() {
	if !g.engine.outOfMemory.Swap(true) {
		g.engine.signal(unix.SIGKILL, wire.Everyone)
	}
}

func (g *memoryGuard) over(r *run) bool {
	if g.files == nil {
		if r.limiter.group == nil {
			return false
		}
		used, err := r.limiter.group.Usage()
		return err == nil && used.OOMKills > 0
	}
	if g.memory < 0 && g.searches < maxSearches && r.running.Load() {
		g.memory = g.findMemory()
		if g.searches++; g.memory < 0 && g.searches == maxSearches {
			r.report("this runsc hides its memory, so without a cgroup --memory may count too little")
		}
	}
	var stat unix.Stat_t
	if unix.Fstat(g.memory, &stat) != nil {
		return false
	}
	g.peak = max(g.peak, stat.Blocks*512)
	return g.peak > r.limits.MemoryBytes
}

// findMemory returns a descriptor of gVisorMemory, or -1.
func (g *memoryGuard) findMemory() int {
	proc, target := int(g.files.proc.Fd()), make([]byte, 64)
	for _, pid := range g.files.names(".") {
		for _, fd := range g.files.names(pid + "/fd") {
			link := pid + "/fd/" + fd
			if n, err := unix.Readlinkat(proc, link, target); err == nil && strings.HasPrefix(string(target[:n]), gVisorMemory+" ") {
				if file, err := unix.Openat(proc, link, unix.O_PATH|unix.O_CLOEXEC, 0); err == nil {
					return file
				}
			}
		}
	}
	return -1
}
