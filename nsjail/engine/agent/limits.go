package agent

import (
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/nsjail/internal/wire"
)

func (a *agent) openCgroup() (err error) {
	if a.Cgroup == "" {
		return nil
	}
	for name, limit := range map[string]int64{"pids.max": int64(a.Pids), "memory.max": a.MemoryBytes} {
		if limit == 0 {
			continue
		}
		if err := os.WriteFile(a.Cgroup+"/"+name, strconv.AppendInt(nil, limit, 10), 0); err != nil {
			return err
		}
	}
	if a.cgroup, err = os.Open(a.Cgroup); err == nil && a.ListWrites {
		go a.watchMemoryCuts()
	}
	return err
}

// watchLimits returns a function, to call once, that adds to a report the limits met since.
func (a *agent) watchLimits() (note func(*wire.EngineReport)) {
	if a.cgroup != nil {
		kills, refusals := a.cgroupEvents()
		return func(report *wire.EngineReport) {
			killsNow, refusalsNow := a.cgroupEvents()
			report.MemoryKills, report.PidsHit = killsNow-kills, refusalsNow > refusals
		}
	}
	// Nothing records a fork that RLIMIT_NPROC refused, so the tasks are counted.
	noted := make(chan *wire.EngineReport)
	go func() {
		for hit := false; ; {
			select {
			case report := <-noted:
				report.PidsHit = hit || a.isAtPidsLimit(1) // the program, which may have ended of a refusal
				close(noted)
				return
			case <-time.After(wire.Tick):
				hit = hit || a.isAtPidsLimit(0)
			}
		}
	}()
	return func(report *wire.EngineReport) {
		noted <- report
		<-noted
	}
}

func (a *agent) cgroupEvents() (memoryKills, refusedForks int64) {
	files := procfs.Reader{Dir: a.cgroup}
	return procfs.Number(files.Read("memory.events"), "oom_kill ", 10), procfs.Number(files.Read("pids.events"), "max ", 10)
}

func (a *agent) isAtPidsLimit(gone int) bool {
	var info unix.Sysinfo_t
	if a.Pids < 2 || unix.Sysinfo(&info) != nil || int(info.Procs) <= a.Pids {
		return false
	}
	others := 1 + len(new(procfs.Reader).Threads("self")) // PID 1, and we
	return int(info.Procs)+gone-others >= a.Pids
}
