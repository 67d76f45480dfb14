package nsjail

import (
	"fmt"
	"math"
	"time"
)

const (
	defaultMemory  = 2 << 30
	defaultCPUs    = 2
	defaultPids    = 512
	defaultDisk    = 1 << 30
	defaultTimeout = 10 * time.Minute
	defaultCapture = 1 << 20

	// Below these the kernel refuses the limit, or nothing could start under it.
	minMemory = 1 << 20
	minCPUs   = 0.01
	minDisk   = 4 << 10
	maxPids   = 1 << 22
	maxBytes  = 1 << 60
)

// The limits' names in Result.LimitsHit and Result.Enforcement.
const (
	limitMemory  = "memory"
	limitCPUs    = "cpus"
	limitPids    = "pids"
	limitDisk    = "disk"
	limitTimeout = "timeout"
	limitCPUTime = "cpu_time"
	limitOutput  = "output"
)

func (s *spec) resolveLimits() error {
	p := s.policy
	var problem error
	capture := int64(0)
	if s.cmd.Stdout == nil || s.cmd.Stderr == nil {
		capture = defaultCapture
	}
	s.spawn.Timeout = settle(&problem, "--timeout", p.Timeout, defaultTimeout, 1, math.MaxInt64, "positive")
	s.limits = Limits{
		MemoryBytes:    settle(&problem, "--memory", p.Memory, defaultMemory, minMemory, maxBytes, "from 1M to 1E"),
		CPUs:           settle(&problem, "--cpus", p.CPUs, defaultCPUs, minCPUs, 1<<16, "from 0.01 to 65536"),
		Pids:           settle(&problem, "--pids", p.Pids, defaultPids, 1, maxPids, "from 1 to 4194304"),
		DiskBytes:      settle(&problem, "--disk", p.Disk, defaultDisk, minDisk, maxBytes, "from 4K to 1E"),
		TimeoutMS:      milliseconds(s.spawn.Timeout),
		CPUTimeMS:      milliseconds(settle(&problem, "--cpu-time", p.CPUTime, 0, 1, math.MaxInt64, "positive")),
		MaxOutputBytes: settle(&problem, "--max-output", p.MaxOutput, capture, 1, maxBytes, "from 1 to 1E"),
	}
	return problem
}

// settle returns a limit with its default filled in, or 0 if it is lifted.
func settle[T ~int | ~int64 | ~float64](problem *error, flag string, value, byDefault, least, most T, valid string) T {
	switch {
	case value == 0:
		return byDefault
	case value == Unlimited:
		return 0
	case value >= least && value <= most:
		return value
	}
	*problem = fmt.Errorf("%s is %v but must be %s; to lift the limit give 0 (nsjail.Unlimited in the library)", flag, value, valid)
	return 0
}

func milliseconds(d time.Duration) float64 { return math.Ceil(float64(d)/1e3) / 1e3 }
