package agent

import (
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/nsjail/internal/wire"
)

// memoryCuts are the files that were open for writing just before the guest's memory limit
// killed a process. The host hears of such a kill only long after they have been closed.
type memoryCuts struct {
	mutex sync.Mutex
	// open and kills are as of the last check.
	open, cut []string
	kills     int64
}

func (a *agent) watchMemoryCuts() {
	for {
		began := time.Now()
		a.checkMemoryCuts()
		time.Sleep(max(wire.Tick, 20*time.Since(began)))
	}
}

func (a *agent) checkMemoryCuts() {
	m := &a.memoryCuts
	m.mutex.Lock()
	defer m.mutex.Unlock()
	proc, err := os.Open("/proc")
	if err != nil {
		return
	}
	defer proc.Close()
	var open []string
	search := procfs.Search{Reader: &procfs.Reader{Dir: proc}}
	pids, _ := marked(wire.AnyMark)
	for _, pid := range pids {
		open = append(open, search.Writing(strconv.Itoa(pid))...)
	}
	if kills, _ := a.cgroupEvents(); kills > m.kills {
		m.kills, m.cut = kills, slices.Compact(slices.Sorted(slices.Values(slices.Concat(m.cut, m.open, open))))
	}
	m.open = open
}

// takeMemoryCuts returns those since it was last called.
func (a *agent) takeMemoryCuts() (cut []string) {
	if !a.ListWrites || a.cgroup == nil {
		return nil
	}
	a.checkMemoryCuts()
	m := &a.memoryCuts
	m.mutex.Lock()
	defer m.mutex.Unlock()
	cut, m.cut = m.cut, nil
	return cut
}
