package pid1

import (
	"slices"
	"strconv"
	"time"

	"github.com/jail/jail/nsjail/internal/procfs"
)

// A suspension is a sandbox that was stopped along with its supervisor, by Ctrl-Z.
// A timer can continue a process, which would then run with nobody to poll its limits.
type suspension struct {
	since   time.Time
	pids    []int
	cpuTime time.Duration
}

// stoppingCPUTime is what the processes may use to finish the calls that they were in.
const stoppingCPUTime = 100 * time.Millisecond

// ranOn reports whether the sandbox has done any work since it came to a stop.
func (s *suspension) ranOn() bool {
	if time.Since(s.since) < tick { // a fork may have been under way
		return false
	}
	pids := processes()
	used := cpuTimeOf(pids)
	if s.pids == nil {
		s.pids, s.cpuTime = pids, used
	}
	return used-s.cpuTime > stoppingCPUTime || slices.ContainsFunc(pids, func(pid int) bool { return !slices.Contains(s.pids, pid) })
}

func cpuTimeOf(pids []int) (total time.Duration) {
	var proc procfs.Reader
	for _, pid := range pids {
		stat, _ := procfs.ParseStat(proc.Read("/proc/" + strconv.Itoa(pid) + "/stat"))
		total += stat.Own + stat.Children
	}
	return total
}
